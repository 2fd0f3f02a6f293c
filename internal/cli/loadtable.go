package cli

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
)

// spanningRow is the name of the row for calls that lie in no one group.
const spanningRow = "(in no one group)"

func (f *listFlags) showsLoad() bool {
	return slices.Contains([]string{"requests", "read", "sent", "watchers", "waiting"}, f.sort)
}

// spanning returns that row for a table of load, and for any table while its calls wait.
func (f *listFlags) spanning(load api.Load) []api.Group {
	if !f.showsLoad() && load.Queued() == 0 {
		return nil
	}
	return []api.Group{{Name: spanningRow, State: string(enforce.OK), Load: load}}
}

func writeLoads(w io.Writer, groups []api.Group) {
	t := newTable("GROUP", "MODE", ">SIZE", ">REQUESTS/S", ">READ/S", ">SENT/S", ">CALL TIME", ">WATCHERS", ">WATCHES REFUSED", ">SEATS IN USE", ">WAITS", ">WAITED", "WAITING")
	for _, g := range groups {
		var held, seats, waits, waited, took string
		if g.Name != spanningRow {
			held = size(g.Bytes)
		}
		if g.Seats() > 0 {
			seats = number(g.Load.SeatsInUse) + " of " + number(g.Seats())
		}
		if g.Seats() > 0 || g.Load.Waits > 0 {
			waits, waited = number(g.Load.Waits), inUnits(g.Load.WaitedSeconds, time.Millisecond)
		}
		if g.Load.CallSeconds > 0 {
			took = inUnits(g.Load.CallSeconds, 10*time.Microsecond)
		}
		watchers := number(g.Load.Watchers)
		if g.MaxWatchers != nil {
			watchers += " of " + number(*g.MaxWatchers)
		}
		rates := g.Load.PerSecond
		t.add(g.Name, g.Mode, held, frequency(rates.Requests), size(int64(rates.ReadBytes)), size(int64(rates.SentBytes)), took,
			watchers, ifAny(g.Load.RefusedWatches, number), seats, waits, waited, g.Load.Why())
	}
	t.write(w)
}

func writeLoadPeriod(w io.Writer, usage api.Usage) {
	fmt.Fprintf(w, "Through this replica: rates cover the last %s, CALL TIME the last minute, and WAITS the time since it started.\n", roughly(usage.LoadSeconds))
}

func inUnits(seconds float64, unit time.Duration) string {
	return time.Duration(seconds * float64(time.Second)).Round(unit).String()
}

func frequency(perSecond float64) string {
	switch {
	case perSecond == 0 || perSecond >= 10:
		return strconv.FormatFloat(perSecond, 'f', 0, 64)
	case perSecond < 0.01:
		return "<0.01"
	}
	return strconv.FormatFloat(perSecond, 'f', 2, 64)
}
