package server

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/rules"
)

// liveSettings take effect on a reload, besides the rules.
var liveSettings = []string{"database.mode", "database.quota", "database.reclaim.auto", "database.reclaim.keep", "database.tight_at", "log.level", "replicas", "when_stale"}

// clockSlack allows for the clock of whoever wrote a temporary entry.
const clockSlack = time.Minute

// texts holds things as JSON, by name, which is how they are compared and logged.
type texts map[string]string

func text[T config.Rule | config.Settings | config.Config](v T) string {
	data, err := json.Marshal(v)
	if err != nil {
		return err.Error()
	}
	return string(data)
}

// changed lists the names that are added, removed or different in next.
func (old texts) changed(next texts) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(next))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return old[name] == next[name] })
}

func (old texts) log(log *zap.Logger, what, field string, next texts) {
	for _, name := range old.changed(next) {
		verb := " changed"
		if old[name] == "" {
			verb = " added"
		} else if next[name] == "" {
			verb = " removed"
		}
		log.Info(what+verb, zap.String(field, keyspace.Shorten(name)), zap.String("old", old[name]), zap.String("new", next[name]))
	}
}

func ruleTexts(list []keyspace.Rule) texts {
	t := texts{}
	for _, r := range list {
		t[r.Name] = text(config.NewRule(r))
	}
	return t
}

func overrideTexts(overrides map[string]keyspace.Settings) texts {
	t := texts{}
	for group, settings := range overrides {
		t[group] = text(config.NewSettings(settings))
	}
	return t
}

// settingTexts holds every setting but the rules, by its dotted path.
func settingTexts(c config.Config) texts {
	c.Quotas = nil
	t := texts{}
	var add func(path string, value []byte)
	add = func(path string, value []byte) {
		var section map[string]json.RawMessage
		if json.Unmarshal(value, &section) != nil {
			t[path[1:]] = string(value)
		}
		for key, value := range section {
			add(path+"."+key, value)
		}
	}
	add("", []byte(text(c)))
	return t
}

func logChanges(log *zap.Logger, old, next keyspace.Policy) {
	ruleTexts(old.Rules.List()).log(log, "rule", "rule", ruleTexts(next.Rules.List()))
	overrideTexts(old.Stored).log(log, "stored override", "group", overrideTexts(next.Stored))
	switch {
	case next.AllWarn && !old.AllWarn:
		log.Warn("every group is in warn mode: no limit is enforced", zap.String("old", "configured"), zap.String("new", "warn"))
	case old.AllWarn && !next.AllWarn:
		log.Info("every group is back in its configured mode", zap.String("old", "warn"), zap.String("new", "configured"))
	}
}

// logSettings compares what needs a restart with the configuration at start,
// so that it is named at every reload until the restart.
func logSettings(log *zap.Logger, started, previous, next *config.Config) {
	running, before, after := settingTexts(*started), settingTexts(*previous), settingTexts(*next)
	for _, name := range liveSettings {
		if running[name] = after[name]; before[name] != after[name] {
			log.Info("setting changed", zap.String("setting", name), zap.String("old", before[name]), zap.String("new", after[name]))
		}
	}
	for _, name := range running.changed(after) {
		log.Warn("setting needs a restart", zap.String("setting", name), zap.String("old", running[name]), zap.String("new", after[name]))
	}
}

// logHidden names the edits to the file that a stored rule keeps from taking effect.
func logHidden(log *zap.Logger, old, next []keyspace.Rule, stored rules.Stored) {
	before, after := ruleTexts(old), ruleTexts(next)
	for _, e := range stored.Entries {
		if e.Kind == rules.KindRule && before[e.Name] != after[e.Name] {
			log.Warn("the file's rule changed, but a stored rule replaces it",
				zap.String("rule", e.Name), zap.String("old", before[e.Name]), zap.String("new", after[e.Name]))
		}
	}
}

// logStored reports entries that have become malformed or have gone, and
// returns how many went without expiring. etcd does not say who deleted a key,
// so an operator's delete is as loud as a stray one.
func logStored(log *zap.Logger, old, next rules.Stored) (lost int) {
	reported, present := map[rules.Invalid]bool{}, map[string]bool{}
	for _, bad := range old.Invalid {
		reported[bad] = true
	}
	for _, bad := range next.Invalid {
		if present[bad.Key] = true; !reported[bad] {
			log.Error("malformed stored rule skipped", zap.String("key", keyspace.Shorten(bad.Key)), zap.String("cause", keyspace.Shorten(bad.Cause)))
		}
	}
	for _, e := range next.Entries {
		present[keyspace.Escape([]byte(e.Key()))] = true
		e.Kind = rules.KindOverride // Set folds an override into a rule of its name
		present[keyspace.Escape([]byte(e.Key()))] = true
	}
	for _, e := range old.Entries {
		key := keyspace.Escape([]byte(e.Key()))
		if present[key] || e.Kind == rules.KindMode {
			continue
		}
		value, _ := e.Value() // it was read from etcd, so it is valid
		if e.Temporary() && time.Until(e.Expires) < clockSlack {
			log.Info("temporary stored rule expired", zap.String("key", keyspace.Shorten(key)), zap.ByteString("old", value))
			continue
		}
		lost++
		log.Error("stored rule deleted from etcd: unless `quota delete` did it, a client did, and it must be set again",
			zap.String("key", keyspace.Shorten(key)), zap.ByteString("old", value))
	}
	return lost
}

func logIdleOverrides(log *zap.Logger, p keyspace.Policy) {
	for _, group := range p.IdleOverrides() {
		log.Warn("stored override has no effect: no rule makes a group of this name", zap.String("group", keyspace.Shorten(group)))
	}
}
