package judge

import (
	"cmp"
	"slices"
	"time"
)

// A write that needs its Turn waits behind one other write, or in the queue of a
// group. Whatever frees room in a group wakes the first in its queue, and that
// one wakes the next as it leaves.

// waitBehind makes d's write wait until other may have stopped being in the way.
func (d *demand) waitBehind(other *Ticket) (Need, error) {
	d.branch.behind = cmp.Or(d.branch.behind, other)
	return Turn, nil
}

// waitForRoom makes d's write wait in its group's queue, unless it is late.
func (d *demand) waitForRoom() (Need, error) {
	if d.ticket().late {
		return d.giveUp()
	}
	d.branch.queue = cmp.Or(d.branch.queue, d.account)
	return Turn, nil
}

// inTurn admits what fits, but not ahead of an earlier write that waits for
// room: small writes would starve a large one.
func (d *demand) inTurn() (Need, error) {
	if queue, t := d.account.queue, d.ticket(); len(queue) > 0 && inLine(queue[0], t) < 0 && !t.late {
		return d.waitForRoom()
	}
	return Nothing, nil
}

func (d *demand) giveUp() (Need, error) {
	return Nothing, &Unavailable{Group: d.account.name, Reason: "other writes that are still under way hold its room"}
}

// park makes t wait for what is in the way of b.
func (j *Judge) park(t *Ticket, b *branch) {
	if b.behind != nil || b.queue == nil {
		j.leaveQueues(t)
	}
	switch {
	case b.behind != nil:
		b.behind.followers = append(b.behind.followers, t)
	case b.queue != nil:
		b.queue.enqueue(t)
	}
	if t.Until = b.until; t.Until.IsZero() && !t.late && (!j.Stale() || b.write.Grant) {
		t.deadline = cmp.Or(t.deadline, j.now.Add(MaxWait))
		t.Until = t.deadline
	}
}

// inLine orders a queue: shrinks first, since they make room, and then by arrival.
func inLine(a, b *Ticket) int {
	switch {
	case a.shrinks == b.shrinks:
		return cmp.Compare(a.seq, b.seq)
	case a.shrinks:
		return -1
	}
	return 1
}

func (a *account) enqueue(t *Ticket) {
	i, found := slices.BinarySearchFunc(a.queue, t, inLine)
	if !found {
		a.queue = slices.Insert(a.queue, i, t)
		t.queues = append(t.queues, a)
	}
}

func (j *Judge) leaveQueues(t *Ticket) {
	for _, a := range t.queues {
		a.queue = without(a.queue, t)
		j.wakeFirst(a)
	}
	t.queues, t.Until = nil, time.Time{}
}

func (j *Judge) wakeFirst(a *account) {
	if len(a.queue) > 0 {
		j.ready.Woken = append(j.ready.Woken, a.queue[0])
	}
}

func (j *Judge) wakeFollowers(t *Ticket) {
	j.ready.Woken, t.followers = append(j.ready.Woken, t.followers...), nil
}

func without[T comparable](all []T, one T) []T {
	if i := slices.Index(all, one); i >= 0 {
		return slices.Delete(all, i, i+1)
	}
	return all
}
