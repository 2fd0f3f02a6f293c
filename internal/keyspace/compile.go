package keyspace

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// Rules is a compiled set of rules. It is immutable and safe for concurrent use.
type Rules struct {
	list   []Rule
	all    []*compiled // as in list
	byName map[string]*compiled
	trie   node
	ranges intervals
	labels Labels

	segments, exceptPairs int // of the rules so far, for the limits below
}

// These bound the memory and time that a set of rules takes to compile, in all.
const (
	maxSegments    = 1_000_000  // of prefixes
	maxExceptPairs = 10_000_000 // a rule's excepts, times its prefixes and ranges
	maxRangePieces = 1_000_000  // see intervals
)

// compiled is a rule with what matching and Policy need worked out.
type compiled struct {
	*Rule
	index    int
	name     []byte
	patterns []pattern // its prefixes, or its Kubernetes roots
	captures int       // how many segments of its groups' names they capture, with a workspace

	resources, exceptResources   map[string]bool
	namespaces, exceptNamespaces *namespaceSet

	exact map[string]int // override without wildcards or labels → its index
	globs []int          // the indexes of the other overrides

	selectors map[int]labels.Selector // by the index of their override
	labelKeys []string                // the labels that the rule reads
}

// RuleError says which part of which rule is wrong.
type RuleError struct {
	Index int    // of the rule in Compile's argument
	Rule  string // its name
	Field string // as the configuration spells it: "prefixes[1]"; "" for the whole rule
	Err   error
}

func (e *RuleError) Error() string {
	if e.Field == "" {
		return fmt.Sprintf("rule %q: %v", e.Rule, e.Err)
	}
	return fmt.Sprintf("rule %q: %s: %v", e.Rule, e.Field, e.Err)
}

func (e *RuleError) Unwrap() error { return e.Err }

// Compile checks rules and builds their matcher. An error is a *RuleError.
// The caller must not change what the rules point to afterwards.
func Compile(rules []Rule) (*Rules, error) {
	r := &Rules{list: slices.Clone(rules), byName: make(map[string]*compiled, len(rules))}
	for i := range r.list {
		c := &compiled{Rule: &r.list[i], index: i, name: slices.Clip([]byte(rules[i].Name))}
		if err := r.add(c); err != nil {
			return nil, err
		}
		r.byName[c.Name], r.all = c, append(r.all, c)
	}
	if err := r.ranges.fill(r.all); err != nil {
		return nil, err
	}
	return r, nil
}

// List returns the rules in the order given. They must not be changed.
func (r *Rules) List() []Rule { return slices.Clone(r.list) }

// Fixed names the groups of rules that capture nothing. They exist even when empty.
func (r *Rules) Fixed() []string {
	var names []string
	for _, rule := range r.list {
		if _, most := r.byName[rule.Name].depth(); most == 0 {
			names = append(names, rule.Name)
		}
	}
	return names
}

// SameGroups reports whether o has the same names and selectors, and each
// namespace in the same groups, so that at most the limits differ.
func (r *Rules) SameGroups(o *Rules) bool {
	return maps.EqualFunc(r.byName, o.byName, func(a, b *compiled) bool { return a.Selection() == b.Selection() }) &&
		!slices.ContainsFunc(r.Shifts(o), Shift.Moves)
}

// Makes reports whether some key could be in a group of this name.
func (r *Rules) Makes(group string) bool {
	name, _, _ := strings.Cut(group, "/")
	c := r.byName[name]
	if c == nil {
		return false
	}
	least, most := c.depth()
	n := strings.Count(group, "/")
	return least <= n && n <= most && (n == least || !c.splitsEvents() || path.Base(group) == events)
}

// depth is how many segments follow the rule's name in its groups' names.
func (c *compiled) depth() (least, most int) {
	switch k := c.Kubernetes; {
	case k == nil || k.Per == PerCluster:
		return c.captures, c.captures
	case k.Per.byNamespace() && k.SharedEvents:
		return c.captures + 1, c.captures + 1
	}
	return c.captures + 1, c.captures + 2
}

func (c *compiled) fail(field string, err error) error {
	return &RuleError{Index: c.index, Rule: c.Name, Field: field, Err: err}
}

func item(field string, i int) string { return fmt.Sprintf("%s[%d]", field, i) }

func (r *Rules) add(c *compiled) error {
	switch {
	case c.Name == "":
		return c.fail("name", errors.New("every rule needs a name"))
	case !validName(c.Name) || strings.Trim(c.Name, ".") == "":
		return c.fail("name", errors.New("a name is made of letters, digits, '.', '_' and '-'"))
	case r.byName[c.Name] != nil:
		return c.fail("name", errors.New("duplicate name: an earlier rule has it"))
	case c.Kubernetes == nil && len(c.Prefixes)+len(c.Ranges) == 0:
		return c.fail("", errors.New("can match nothing: give it prefixes, ranges or kubernetes"))
	case c.Kubernetes != nil && len(c.Prefixes)+len(c.Ranges) > 0:
		return c.fail("kubernetes", errors.New("cannot be combined with prefixes or ranges: make two rules"))
	}
	if err := r.checkSize(c); err != nil {
		return err
	}
	except := make([]pattern, len(c.Except))
	for i, text := range c.Except {
		var err error
		if except[i], err = parsePattern(text); err != nil {
			return c.fail(item("except", i), err)
		}
		r.trie.insert(except[i], &selector{rule: c, except: true})
	}
	if err := r.addPrefixes(c, except); err != nil {
		return err
	}
	if err := c.checkRanges(except); err != nil {
		return err
	}
	if err := c.compileKubernetes(); err != nil {
		return err
	}
	if err := c.compileOverrides(); err != nil {
		return err
	}
	return cmp.Or(c.checkOneCluster(), c.checkPromises())
}

func (r *Rules) checkSize(c *compiled) error {
	prefixes := c.Prefixes
	if c.Kubernetes != nil {
		prefixes = c.Kubernetes.Roots()
	}
	for _, text := range slices.Concat(prefixes, c.Except) {
		r.segments += 1 + max(strings.Count(text, "/"), strings.Count(text, "*")+strings.Count(text, "{"))
	}
	r.exceptPairs += len(c.Except) * (len(prefixes) + len(c.Ranges))
	switch {
	case r.segments > maxSegments:
		return c.fail("", fmt.Errorf("the prefixes of the rules up to this one have more than %d segments", maxSegments))
	case r.exceptPairs > maxExceptPairs:
		return c.fail("except", fmt.Errorf("the rules up to this one have more than %d pairs of an except and a prefix or range", maxExceptPairs))
	}
	return nil
}

func (r *Rules) addPrefixes(c *compiled, except []pattern) error {
	field, texts := "prefixes", c.Prefixes
	if c.Kubernetes != nil {
		field, texts = "kubernetes.prefix", c.Kubernetes.Roots()
	}
	var first pattern
	for i, text := range texts {
		p, err := parsePattern(text)
		if err != nil {
			return c.fail(item(field, i), err)
		}
		if i == 0 {
			first, c.captures = p, len(p.names)
		}
		if !maps.EqualFunc(p.captures, first.captures, func(int, int) bool { return true }) {
			return c.fail(item(field, i), fmt.Errorf("%q and %q must capture the same names, which name the rule's groups", text, first.text))
		}
		for _, e := range except {
			if e.covers(&p) {
				return c.fail(item(field, i), fmt.Errorf("%q can match nothing: except leaves out %q", text, e.text))
			}
		}
		s := &selector{rule: c, pattern: &p}
		for _, name := range first.names {
			s.captures = append(s.captures, p.captures[name])
		}
		r.trie.insert(p, s)
		c.patterns = append(c.patterns, p)
	}
	if c.Kubernetes != nil && c.Kubernetes.Layout == LayoutKCP {
		c.captures++
	}
	return nil
}

func (c *compiled) checkRanges(except []pattern) error {
	for i, r := range c.Ranges {
		if c.captures > 0 {
			return c.fail(item("ranges", i), errors.New("a range captures nothing, but the rule's prefixes do: make two rules"))
		}
		if r.End <= r.Start && !r.open() {
			return c.fail(item("ranges", i), fmt.Errorf("empty range: end %q must sort after start %q", r.End, r.Start))
		}
		for _, e := range except {
			if e.coversRange(r) {
				return c.fail(item("ranges", i), fmt.Errorf("can match nothing: except leaves out %q", e.text))
			}
		}
	}
	return nil
}

func (c *compiled) compileOverrides() error {
	least, most := c.depth()
	c.exact, c.selectors = map[string]int{}, map[int]labels.Selector{}
	for i, o := range c.Overrides {
		if o.Labels != "" {
			if err := c.compileSelector(i); err != nil {
				return err
			}
		}
		field := item("overrides", i) + ".match"
		_, syntax := path.Match(o.Match, "")
		_, repeated := c.exact[o.Match]
		switch n := strings.Count(o.Match, "/") + 1; {
		case most == 0:
			return c.fail(field, errors.New("can match nothing: the rule makes one group, so set its limits on the rule"))
		case o.Match == "" && o.Labels == "":
			return c.fail(field, errors.New("every override needs a match, or labels"))
		case o.Match == "":
			c.globs = append(c.globs, i)
		case syntax != nil:
			return c.fail(field, fmt.Errorf("%q is not a valid glob", o.Match))
		case n < least || n > most:
			return c.fail(field, fmt.Errorf("%q can match nothing: it is compared with what follows %q, which has the shape %s",
				o.Match, c.Name+"/", strings.Repeat("/*", least)[1:]))
		case repeated:
			return c.fail(field, fmt.Errorf("%q can match nothing: an earlier override has the same match", o.Match))
		case isGlob(o.Match) || o.Labels != "":
			c.globs = append(c.globs, i)
		default:
			c.exact[o.Match] = i
		}
	}
	return nil
}

func isGlob(s string) bool { return strings.ContainsAny(s, `*?[\`) }
