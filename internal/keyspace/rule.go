package keyspace

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// NoLimit stands in for a limit that is not set. A limit of 0 is no room.
const NoLimit int64 = -1

// AutoSeats stands in for a MaxConcurrency that the proxy chooses.
const AutoSeats int64 = -2

// Mode says what happens at a limit.
type Mode uint8

// The modes.
const (
	Warn Mode = iota // count and log what Hard would refuse
	Hard             // refuse
)

func (m Mode) String() string {
	if m == Hard {
		return "hard"
	}
	return "warn"
}

// Rate is a budget of bytes written in each period. Per == 0 is no limit.
type Rate struct {
	Bytes int64
	Per   time.Duration
}

func (r Rate) String() string {
	switch r.Per {
	case 0:
		return "none"
	case time.Second:
		return FormatSize(r.Bytes) + "/s"
	case time.Minute:
		return FormatSize(r.Bytes) + "/min"
	case time.Hour:
		return FormatSize(r.Bytes) + "/h"
	}
	return FormatSize(r.Bytes) + "/" + r.Per.String()
}

// Settings is one layer of limits. A nil field inherits from the layer below.
type Settings struct {
	Mode                       *Mode
	MaxBytes, MaxKeys, Reserve *int64
	MaxConcurrency             *int64 // a number, AutoSeats or NoLimit
	MaxWatchers                *int64
	MinBytes                   *int64
	Rate                       *Rate
	WarnAt                     *float64 // a fraction of the limit
}

// Over returns s with its nil fields taken from base.
func (s Settings) Over(base Settings) Settings {
	return Settings{
		Mode: cmp.Or(s.Mode, base.Mode), Rate: cmp.Or(s.Rate, base.Rate), WarnAt: cmp.Or(s.WarnAt, base.WarnAt),
		MaxBytes: cmp.Or(s.MaxBytes, base.MaxBytes), MaxKeys: cmp.Or(s.MaxKeys, base.MaxKeys), Reserve: cmp.Or(s.Reserve, base.Reserve),
		MaxConcurrency: cmp.Or(s.MaxConcurrency, base.MaxConcurrency), MaxWatchers: cmp.Or(s.MaxWatchers, base.MaxWatchers),
		MinBytes: cmp.Or(s.MinBytes, base.MinBytes),
	}
}

// Override changes the settings of the groups whose name, after the rule's
// name and its slash, matches a glob in the syntax of path.Match, and whose
// namespace has labels that a selector picks. One of the two may be empty.
type Override struct {
	Match  string
	Labels string
	Settings
}

// Range is the keys from Start up to, but without, End. As in etcd, an End of
// "\x00" is the end of the keyspace.
type Range struct{ Start, End string }

func (r Range) open() bool { return r.End == "\x00" }

// Per is what a Kubernetes rule makes a group of.
type Per uint8

// The units of a Kubernetes rule.
const (
	PerNamespace Per = iota
	PerResource
	PerCluster
	PerLabel
)

var perNames = []string{PerNamespace: "namespace", PerResource: "resource", PerCluster: "cluster", PerLabel: "label"}

func (p Per) String() string { return perNames[p] }

// byNamespace reports whether an object's group follows from its namespace.
func (p Per) byNamespace() bool { return p == PerNamespace || p == PerLabel }

// ParsePer is the inverse of String. For other text it gives PerNamespace and false.
func ParsePer(text string) (Per, bool) {
	i := slices.Index(perNames, text)
	return Per(max(i, 0)), i >= 0
}

// Kubernetes selects keys by kube-apiserver's layout.
type Kubernetes struct {
	Prefixes                     []string // patterns for --etcd-prefix; none means "/registry"
	Layout                       Layout
	Per                          Per
	Label                        string   // for PerLabel
	Resources, ExceptResources   []string // as the key spells them
	Scope                        Scope
	Namespaces, ExceptNamespaces []string // names or globs
	SharedEvents                 bool     // count events with the rest of their namespace
	EventsShare                  float64  // of the namespace's limits; 0 means a quarter
}

// Rule selects keys, by Prefixes and Ranges or by Kubernetes, and gives limits.
type Rule struct {
	Name       string
	Prefixes   []string // patterns
	Ranges     []Range
	Except     []string // patterns left out
	Kubernetes *Kubernetes
	Settings
	Overrides []Override // the first match wins
}

// AnyHard reports whether the rule, or one of its overrides, is in hard mode.
func (r Rule) AnyHard() bool {
	return r.hard() || slices.ContainsFunc(r.Overrides, func(o Override) bool { return o.hard() })
}

func (s Settings) hard() bool { return s.Mode != nil && *s.Mode == Hard }

// Selection spells out which keys the rule puts in which groups. It is saved, to
// be compared after a restart, so a new field should add to it only when set.
func (r *Rule) Selection() string {
	text := fmt.Sprintf("%q %q %q %q", r.Name, r.Prefixes, r.Ranges, r.Except)
	if k := r.Kubernetes; k != nil {
		text += fmt.Sprintf(" %q %v %q %t %v %q %q %q %q", k.Prefixes, k.Per, k.Label, k.SharedEvents,
			k.Scope, k.Namespaces, k.ExceptNamespaces, k.Resources, k.ExceptResources)
		text += k.Layout.String()
	}
	return text
}
