package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"
)

const (
	redrawInterval = 100 * time.Millisecond
	clearLine      = "\r\x1b[K"
)

// newProgress returns a function that draws a progress bar on w and one that
// erases it. If w is not a terminal, draw is nil.
func newProgress(w io.Writer, unit string) (draw func(done, total int64), erase func()) {
	if file, ok := w.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return nil, func() {}
	}
	var drawn time.Time
	draw = func(done, total int64) {
		if time.Since(drawn) >= redrawInterval {
			drawn = time.Now()
			fmt.Fprintf(w, "%sScanning %s  %d of %d %s", clearLine, bar(share(done, total)), done, total, unit)
		}
	}
	return draw, func() { fmt.Fprint(w, clearLine) }
}
