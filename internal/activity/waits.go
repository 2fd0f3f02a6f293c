package activity

import "time"

// Obstacle is what a call waits for.
type Obstacle uint8

// The obstacles.
const (
	Room   Obstacle = iota // which other writes hold
	Ledger                 // to catch up
	Brake
	WriteRate
	Seat
	Replay // a watch's turn to start in the past
	Memory // for the reply
	obstacles
)

func (o Obstacle) String() string {
	return [...]string{"room", "ledger", "brake", "write_rate", "seat", "replay", "memory"}[o]
}

// Queues has a Queue for each Obstacle.
type Queues [obstacles]Queue

// Queue is the calls that wait for one Obstacle.
type Queue struct {
	Waiting int
	Waited  time.Duration // by all so far, those that still wait included
}

// queues keeps Waited up to date by adding, at each change, the time since the last.
type queues struct {
	Queues
	changed time.Time
}

func (q *queues) at(now time.Time) Queues {
	all := q.Queues
	for i := range all {
		all[i].Waited += time.Duration(all[i].Waiting) * now.Sub(q.changed)
	}
	return all
}

func (q *queues) change(now time.Time, o Obstacle, by int) {
	q.Queues, q.changed = q.at(now), now
	q.Queues[o].Waiting += by
}

// Wait counts a call of the groups as waiting, until done is called.
func (l *Loads) Wait(o Obstacle, groups []string) (done func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	joined := []*queues{&l.queues}
	for _, name := range groups {
		g := l.group([]byte(name))
		if g.queues == nil {
			g.queues = new(queues)
		}
		joined = append(joined, g.queues)
	}
	change := func(by int) {
		now := time.Now()
		for _, q := range joined {
			q.change(now, o, by)
		}
	}
	change(1)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		change(-1)
	}
}

// Queues returns the waits of all calls, those in no group too.
func (l *Loads) Queues() Queues {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.queues.at(time.Now())
}

// Waiting returns how many calls wait now.
func (all *Queues) Waiting() (calls int) {
	if all != nil {
		for _, q := range all {
			calls += q.Waiting
		}
	}
	return calls
}
