package rules

import (
	"fmt"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Compile turns the configuration's rules into a matcher.
func Compile(quotas []config.Rule) (*keyspace.Rules, error) {
	rules := make([]keyspace.Rule, len(quotas))
	for i, quota := range quotas {
		var err error
		if rules[i], err = convertRule(quota); err != nil {
			return nil, fmt.Errorf("rule %q: %w", quota.Name, err)
		}
	}
	return keyspace.Compile(rules)
}

func convertRule(in config.Rule) (out keyspace.Rule, err error) {
	out = keyspace.Rule{Name: in.Name, Prefixes: in.Prefixes, Except: in.Except}
	for _, r := range in.Ranges {
		out.Ranges = append(out.Ranges, keyspace.Range(r))
	}
	if in.Kubernetes != nil {
		if out.Kubernetes, err = convertKubernetes(in.Kubernetes); err != nil {
			return out, err
		}
	}
	for _, o := range in.Overrides {
		settings, err := convertSettings(o.Settings)
		if err != nil {
			return out, fmt.Errorf("override %q: %w", o.Match, err)
		}
		out.Overrides = append(out.Overrides, keyspace.Override{Match: o.Match, Settings: settings})
	}
	out.Settings, err = convertSettings(in.Settings)
	return out, err
}

func convertKubernetes(in *config.Kubernetes) (*keyspace.Kubernetes, error) {
	out := &keyspace.Kubernetes{Prefixes: in.Prefix, Resources: in.Resources, ExceptResources: in.ExceptResources}
	switch in.Per {
	case "", "namespace":
	case "resource":
		out.Per = keyspace.PerResource
	case "cluster":
		out.Per = keyspace.PerCluster
	default:
		return nil, fmt.Errorf("kubernetes.per: %q is not namespace, resource or cluster", in.Per)
	}
	switch in.Events {
	case "":
	case "shared":
		out.SharedEvents = true
	default:
		share, err := config.ParsePercent(in.Events)
		if err != nil {
			return nil, fmt.Errorf("kubernetes.events: %w", err)
		}
		out.EventsShare = float64(share) / 100
	}
	return out, nil
}

func convertSettings(in config.Settings) (keyspace.Settings, error) {
	out := keyspace.Settings{MaxBytes: (*int64)(in.MaxBytes), MaxKeys: in.MaxKeys, Reserve: (*int64)(in.Reserve)}
	switch in.Mode {
	case "":
	case "warn":
		out.Mode = new(keyspace.Warn)
	case "hard":
		out.Mode = new(keyspace.Hard)
	default:
		return out, fmt.Errorf("mode: %q is not warn or hard", in.Mode)
	}
	if rate := in.MaxWriteRate; rate != nil {
		out.Rate = &keyspace.Rate{Bytes: int64(rate.Bytes), Per: rate.Per}
	}
	if in.WarnAt != nil {
		out.WarnAt = new(float64(*in.WarnAt) / 100)
	}
	return out, nil
}
