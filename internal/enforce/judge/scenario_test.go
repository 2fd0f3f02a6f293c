package judge_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// TestScenarios plays the stories in testdata. README.md there has their language.
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, story := range strings.Split("\n"+string(text), "\n== ")[1:] {
			title, lines, _ := strings.Cut(story, "\n")
			t.Run(filepath.Base(file)+"/"+title, func(t *testing.T) {
				s := &scenario{world: newWorld(t), calls: map[string]*call{}}
				s.setRules()
				s.proxy = s.addReplica(s.policy)
				for line := range strings.Lines(lines) {
					s.play(strings.TrimSpace(line))
				}
			})
		}
	}
}

type scenario struct {
	*world
	proxy   *replica
	rules   []keyspace.Rule
	policy  keyspace.Policy
	labels  keyspace.Labels
	file    accounting.Database // what etcd reports
	distant bool
	late    bool // the watch delivers nothing
	calls   map[string]*call
	heads   int // read since a write last arrived
}

func (s *scenario) play(line string) {
	if line == "" || line[0] == '#' {
		return
	}
	command, want, expects := strings.Cut(line, "=>")
	answer := s.do(strings.TrimSpace(command))
	s.settle()
	if !expects {
		return
	}
	got := answer()
	for part := range strings.SplitSeq(strings.TrimSpace(want), " ... ") {
		if !strings.Contains(got+" ", part) || !strings.HasPrefix(got+" ", strings.Fields(want)[0]) {
			s.Fatalf("%s\ngot: %s", line, got)
		}
	}
}

// settle does all that needs neither time nor a word from the story.
func (s *scenario) settle() {
	s.now = s.now.Add(time.Nanosecond)
	for busy := true; busy; {
		r := s.proxy
		if busy = !s.late && r.show(func() {}); busy {
			continue
		}
		if i := slices.IndexFunc(r.waiting, func(c *call) bool { return c.awake }); i >= 0 {
			r.waiting[i].advance()
			busy = true
		} else if busy = s.file.Members != nil && r.judge.WantsSample(); busy {
			s.sample()
		} else if busy = r.headDue(); busy {
			s.heads++
			r.readHead()
		}
	}
}

func (s *scenario) sample() {
	db := s.file
	if db.Members = slices.Clone(db.Members); !db.Members[0].Old {
		s.file.Members[0].Asked, db.Members[0].Asked = s.now, s.now
	}
	db.Members[0].Old = db.Members[0].Old || s.distant
	s.proxy.tell(func(j *judge.Judge) { j.Sampled(db) })
}

// do carries out a command, and returns what there is to say once all has settled.
func (s *scenario) do(command string) (answer func() string) {
	if name, ops, ok := strings.Cut(command, ": "); ok {
		return s.write(name, ops)
	}
	r, words := s.proxy, strings.Fields(command)
	if c := s.calls[words[0]]; c != nil {
		s.carry(c, strings.Join(words[1:], " "))
		return c.String
	}
	switch words[0] {
	case "rule":
		s.setRule(words[1], words[2], words[3:])
		r.setPolicy(s.policy)
	case "stored":
		s.policy.Stored = map[string]keyspace.Settings{words[1]: s.parseSettings(words[2:])}
		r.setPolicy(s.policy)
	case "quota":
		s.policy.Quotas = map[string]keyspace.NamespaceQuota{words[1]: {MaxBytes: s.number(words[2]), MaxKeys: keyspace.NoLimit}}
		r.setPolicy(s.policy)
	case "label":
		s.relabel(words[1], words[2:])
	case "database":
		s.policy.Database = keyspace.Database{Mode: *s.parseSettings(words[1:]).Mode}
		r.setPolicy(s.policy)
	case "file":
		s.file.Members = []accounting.Member{{Size: s.number(words[1]), InUse: s.number(words[4]), Quota: 1_000_000}}
		s.sample()
	case "replicas":
		r.tell(func(j *judge.Judge) { j.SetReplicas(int(s.number(strings.Replace(words[1], "unset", "0", 1)))) })
	case "when_stale":
		r.setStalePolicy(map[string]judge.StalePolicy{"estimate": judge.Estimate, "allow": judge.Allow, "reject": judge.Reject}[words[1]])
	case "after":
		for range s.duration(words[1]) / (100 * time.Millisecond) {
			s.pass(100 * time.Millisecond)
			s.settle()
		}
	case "usage":
		return func() string {
			used, _ := r.judge.Ledger().Group(words[1])
			return fmt.Sprint(used.Bytes, " bytes")
		}
	case "holds":
		return func() string { return fmt.Sprint(r.judge.Health().Reservations) }
	case "heads":
		return func() string { return fmt.Sprint(s.heads) }
	case "warnings":
		return func() string { return fmt.Sprint(len(r.breaches), " ", r.breaches) }
	default:
		s.event(command)
	}
	return func() string { return map[bool]string{false: "fresh", true: "stale"}[r.judge.Stale()] }
}

func (s *scenario) event(command string) {
	switch r := s.proxy; command {
	case "the ledger":
	case "etcd compacts":
		s.file.Compacted = s.etcd.head()
		s.sample()
	case "etcd answers each sample late":
		s.distant = true
	case "etcd stops telling its size":
		s.file.Members[0].Old = true
	case "the watch is late":
		s.late = true
	case "the watch catches up":
		s.late = false
		r.follow()
	case "the watch breaks":
		r.interrupt(errFault)
	case "the watch catches up and breaks again at once":
		for r.follow(); r.shown < s.etcd.head(); {
			r.show(func() {})
		}
		r.readHead()
		r.interrupt(errFault)
	case "the proxy scans again":
		r.scan()
	case "the proxy restarts":
		state, _ := r.judge.State()
		r.start(s.policy, &state)
	case "the proxy restarts, and cannot follow etcd":
		state, _ := r.judge.State()
		r.restore(s.policy, &state)
	case "a new proxy starts, and cannot follow etcd":
		r.restore(s.policy, nil)
	case "the proxy restarts without its checkpoint":
		r.start(s.policy, nil)
	default:
		s.Fatalf("unknown command %q", command)
	}
}

func (s *scenario) write(name, text string) (answer func() string) {
	var t txn
	if connection, ok := strings.CutPrefix(text, "grant a lease on connection "); ok {
		t.branches[0] = []op{}
		s.calls[name] = s.proxy.enter(t, judge.NewLeaseTicket(uint64(s.number(connection))))
		return s.calls[name].String
	}
	if connection, ok := strings.CutPrefix(text, "leak leases on connection "); ok {
		for range 10_000 {
			answer = s.write(name, "grant a lease on connection "+connection)
			if s.settle(); answer() != "admitted" {
				break
			}
		}
		return answer
	}
	if key, ok := strings.CutPrefix(text, "lock "); ok {
		t.blocking, text = true, "lease "+key+" 20"
	}
	if condition, rest, ok := strings.Cut(text, " is unchanged, "); ok {
		key := strings.TrimPrefix(condition, "if ")
		t.guards, text = map[string]int64{key: s.etcd.now()[key].revision}, rest
	}
	for i, ops := range strings.Split(text, "; else ") {
		t.branches[i] = s.parseOps(ops)
	}
	if name == "direct" {
		s.etcd.commit(t.branches[0], nil)
		return nil
	}
	s.heads = 0
	c := s.proxy.submit(t)
	if s.calls[name] = c; name == "write" {
		if s.settle(); c.need == judge.Nothing {
			s.carry(c, "commits")
		}
	}
	return c.String
}

func (s *scenario) carry(c *call, what string) {
	if what != "" && c.need != judge.Nothing {
		s.Fatalf("a write that still waits %s", what)
	}
	switch what {
	case "":
	case "commits":
		c.run(nil)
		c.reply()
	case "is applied":
		c.run(nil)
	case "fails", "gets her reply":
		c.reply()
	case "gets the lock":
		c.revision = s.etcd.head()
		c.reply()
	case "loses its reply":
		c.loseReply()
	case "gets an error from etcd":
		s.proxy.tell(func(j *judge.Judge) { j.Ended(c.Ticket) })
	default:
		s.Fatalf("unknown outcome %q", what)
	}
}

func (c *call) String() string {
	if c.need != judge.Nothing {
		return "waits"
	}
	var parts []string
	for i, verdict := range c.verdicts() {
		_, refused := errors.AsType[*judge.Refusal](verdict)
		switch {
		case c.branches[i] == nil:
		case verdict == nil && c.Unchecked:
			parts = append(parts, "unchecked")
		case verdict == nil:
			parts = append(parts, "admitted")
		case refused:
			parts = append(parts, "refused ("+verdict.Error()+")")
		default:
			parts = append(parts, "unavailable ("+verdict.Error()+")")
		}
	}
	return strings.Join(parts, "; else ")
}

func (s *scenario) parseOps(text string) (ops []op) {
	for one := range strings.SplitSeq(text, ", ") {
		switch words := strings.Fields(one); {
		case words[0] == "touch":
			ops = append(ops, op{key: words[1], size: 1, keepsValue: true})
		case words[0] != "delete":
			ops = append(ops, op{
				key: words[1], size: s.number(words[2]), terminating: words[0] == "mark",
				leased: words[0] == "lease" || words[0] == "event", object: words[0] == "object" || words[0] == "event",
			})
		case len(words) == 2:
			ops = append(ops, op{key: words[1]})
		default:
			ops = append(ops, op{key: words[1], end: words[3]})
		}
	}
	return ops
}

func (s *scenario) setRule(name, selector string, settings []string) {
	rule := keyspace.Rule{Name: name, Prefixes: []string{selector}, Settings: s.parseSettings(settings)}
	if selector == "kubernetes" {
		rule.Prefixes, rule.Kubernetes = nil, &keyspace.Kubernetes{}
	}
	s.readLabels(&rule, settings)
	s.rules = append(slices.DeleteFunc(slices.Clone(s.rules), func(r keyspace.Rule) bool { return r.Name == name }), rule)
	s.setRules()
}

func (s *scenario) setRules() {
	var err error
	if s.policy.Rules, err = keyspace.Compile(s.rules); err != nil {
		s.Fatal(err)
	}
	s.policy.Rules = s.policy.Rules.WithLabels(s.labels)
}

func (s *scenario) number(text string) int64 {
	n, err := strconv.ParseInt(text, 0, 64)
	if err != nil {
		s.Fatal(err)
	}
	return n
}

func (s *scenario) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		s.Fatal(err)
	}
	return d
}

func (s *scenario) parseSettings(settings []string) (rule keyspace.Settings) {
	for _, setting := range settings {
		switch key, value, _ := strings.Cut(setting, "="); key {
		case "hard":
			rule.Mode = new(keyspace.Hard)
		case "warn":
			rule.Mode = new(keyspace.Warn)
		case "label", "plan": // see readLabels
		case "max_bytes":
			rule.MaxBytes = new(s.number(value))
		case "max_keys":
			rule.MaxKeys = new(s.number(value))
		case "reserve":
			rule.Reserve = new(s.number(value))
		case "max_write_rate":
			bytes, per, _ := strings.Cut(value, "/")
			rule.Rate = &keyspace.Rate{Bytes: s.number(bytes), Per: s.duration(per)}
		default:
			s.Fatalf("unknown setting %q", setting)
		}
	}
	return rule
}
