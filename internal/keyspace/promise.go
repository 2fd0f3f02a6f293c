package keyspace

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Named returns, in order, the groups that exist by the operator's word, even while
// they hold no key: those that are named in full, and those that a label chooses.
func (p Policy) Named() []string {
	names := p.Rules.Fixed()
	for _, c := range p.Rules.all {
		for _, o := range c.Overrides {
			if o.Match != "" && !isGlob(o.Match) {
				names = append(names, c.Name+"/"+o.Match)
			}
		}
		if len(c.labelKeys) == 0 {
			continue
		}
		for unit := range p.Rules.teams(c) {
			if o := c.override(unit, p.Rules.labels); c.Kubernetes.Per == PerLabel || o != nil && o.Labels != "" {
				names = append(names, c.Name+"/"+unit)
			}
		}
	}
	names = slices.DeleteFunc(slices.AppendSeq(names, maps.Keys(p.Stored)), func(name string) bool { return !p.Rules.Makes(name) })
	slices.Sort(names)
	return slices.Compact(names)
}

// Promises returns the MinBytes of each group that has one.
func (p Policy) Promises() map[string]int64 {
	asks := func(s Settings) bool { return s.MinBytes != nil }
	if !slices.ContainsFunc(slices.Collect(maps.Values(p.Stored)), asks) && !slices.ContainsFunc(p.Rules.list, func(r Rule) bool {
		return asks(r.Settings) || slices.ContainsFunc(r.Overrides, func(o Override) bool { return asks(o.Settings) })
	}) {
		return nil // which spares a change of labels a look at every namespace
	}
	promises := map[string]int64{}
	for _, name := range p.Named() {
		if least := p.Limits(name).MinBytes; least > 0 {
			promises[name] = least
		}
	}
	return promises
}

var errPromisedPattern = errors.New("a pattern cannot have min_bytes, since a client could then invent groups, each with a promise: " +
	"set it for a group that is named in full, or chosen by a label")

// byPattern reports whether clients choose the names of the rule's groups.
func (c *compiled) byPattern() bool {
	_, most := c.depth()
	return most > 0 && (c.Kubernetes == nil || c.Kubernetes.Per != PerLabel)
}

// CheckPromise returns why s cannot have its MinBytes, when it is stored under the
// name of a rule or of a group.
func (p Policy) CheckPromise(name string, s Settings) error {
	if c := p.Rules.byName[name]; c != nil && c.byPattern() && s.promises() {
		return errPromisedPattern
	}
	p.Stored = maps.Clone(p.Stored)
	delete(p.Stored, name)
	below := p.Limits(name)
	if s = s.Over(Settings{MinBytes: &below.MinBytes}); below.MaxBytes != NoLimit {
		s = s.Over(Settings{MaxBytes: &below.MaxBytes})
	}
	return s.CheckPromise()
}

func (s Settings) promises() bool { return s.MinBytes != nil && *s.MinBytes > 0 }

// CheckPromise returns an error if s promises more than it allows.
func (s Settings) CheckPromise() error {
	if s.promises() && s.MaxBytes != nil && *s.MinBytes > *s.MaxBytes {
		return fmt.Errorf("min_bytes of %s is more than max_bytes of %s: lower the one, or raise the other", FormatSize(*s.MinBytes), FormatSize(*s.MaxBytes))
	}
	return nil
}

func (c *compiled) checkPromises() error {
	check := func(field string, s Settings, byPattern bool) error {
		err := s.Over(c.Settings).CheckPromise()
		if byPattern && s.promises() {
			err = errPromisedPattern
		}
		if err != nil {
			return c.fail(strings.TrimPrefix(field+".min_bytes", "."), err)
		}
		return nil
	}
	err := check("", c.Settings, c.byPattern())
	for i := 0; err == nil && i < len(c.Overrides); i++ {
		o := c.Overrides[i]
		err = check(item("overrides", i), o.Settings, c.byPattern() && o.Labels == "" && isGlob(o.Match))
	}
	return err
}

// WhyUnkept says why the brake does not keep a promise, by whether it is in hard mode
// and whether it lacks etcd's figures.
func WhyUnkept(hard, blind bool) string {
	switch {
	case !hard:
		return "only a brake in hard mode keeps room"
	case blind:
		return "etcd's size or quota cannot be read"
	}
	return "etcd has no free room for twice as much, or all promises would keep more than half of its quota"
}
