package soak

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
)

// A cell is two keys. Every operation stays within one, so that each cell's
// history can be checked alone, and a rename is still a Txn over two keys.
// Its state is the stamps of the two values.
type cell [2]stamp

// A stamp names the write that made a value. Zero is no value.
type stamp int64

type verb string

const (
	read   verb = "read" // both keys
	put    verb = "put"
	remove verb = "remove"
	swap   verb = "swap"   // put, if the key holds expect
	rename verb = "rename" // put, and remove the other key
)

type outcome string

const (
	done    outcome = "done"
	missed  outcome = "missed" // a swap's compare failed
	refused outcome = "refused"
	unknown outcome = "unknown"
)

// operation is one call, as its client saw it.
type operation struct {
	cell          string // the prefix of both keys
	verb          verb
	side          int
	stamp, expect stamp

	outcome    outcome
	saw        cell // by a read, or by a swap that missed
	sent, back time.Duration
}

func (o operation) String() string {
	return fmt.Sprintf("%v..%v %s %s%d stamp %d expect %d: %s, saw %d", o.sent, o.back, o.verb, o.cell, o.side, o.stamp, o.expect, o.outcome, o.saw)
}

// step is what one etcd with no concurrency would do. A refusal changes nothing,
// and is no answer to a failed compare or to a delete.
func (c cell) step(o operation) (legal bool, next cell) {
	holds := o.verb != swap || c[o.side] == o.expect
	switch {
	case o.verb == read:
		return o.outcome == done && o.saw == c, c
	case o.outcome == missed:
		return !holds && o.saw == c, c
	case o.outcome == refused:
		return holds && o.verb != remove, c
	case o.verb == rename:
		c[1-o.side] = 0
	}
	c[o.side] = o.stamp
	return holds, c
}

var model = porcupine.Model{
	Init: func() any { return cell{} },
	Step: func(state, input, _ any) (bool, any) { return state.(cell).step(input.(operation)) },
}

const (
	never        = time.Duration(1<<63 - 1)
	checkTimeout = time.Minute
	shownOps     = 200
)

// checkHistory holds what clients saw against the model, and against the stamps
// that etcd's own watch showed, with the moments when it did.
func checkHistory(operations []operation, written map[stamp][]time.Duration) error {
	cells := map[string][]porcupine.Operation{}
	for _, o := range operations {
		shown := written[o.stamp]
		switch {
		case len(shown) > 1:
			return fmt.Errorf("etcd applied a write %d times: %v", len(shown), o)
		case o.stamp != 0 && o.outcome != unknown && (o.outcome == done) != (len(shown) == 1):
			return fmt.Errorf("the reply and etcd disagree on whether a write was applied: %v", o)
		case o.outcome != unknown:
		case o.verb == remove:
			o.back = never // it leaves no stamp, and may take effect at any time or not at all
		case len(shown) == 1:
			o.back = shown[0]
		default:
			continue // a lost read, or a write that never arrived
		}
		cells[o.cell] = append(cells[o.cell], porcupine.Operation{Input: o, Call: int64(o.sent), Return: int64(o.back)})
	}
	for name, history := range cells {
		switch porcupine.CheckOperationsTimeout(model, history, checkTimeout) {
		case porcupine.Ok:
		case porcupine.Unknown:
			return fmt.Errorf("the %d operations on %s were not checked within %s", len(history), name, checkTimeout)
		case porcupine.Illegal:
			return fmt.Errorf("the history of %s is not linearizable:\n%s", name, describe(history))
		}
	}
	return nil
}

func describe(history []porcupine.Operation) string {
	slices.SortFunc(history, func(a, b porcupine.Operation) int { return int(a.Call - b.Call) })
	var text strings.Builder
	for _, o := range history[:min(len(history), shownOps)] {
		fmt.Fprintln(&text, o.Input)
	}
	return text.String()
}
