package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/survey"
)

// suggestion is the part of a configuration file that can be told from usage.
type suggestion struct {
	Quotas    []config.Rule `json:"quotas" yaml:"quotas"`
	APIServer *struct{}     `json:"apiserver,omitempty" yaml:"apiserver,omitempty"`
}

func newSuggestion(rules []keyspace.Rule) suggestion {
	s := suggestion{Quotas: config.NewRules(rules)}
	if slices.ContainsFunc(rules, func(r keyspace.Rule) bool { return r.ReadsLabels() }) {
		s.APIServer = &struct{}{} // labels come from there
	}
	return s
}

func (s suggestion) write(w io.Writer) {
	fmt.Fprintln(w, "# mode: hard enforces a rule, and also holds back whoever would fill etcd.")
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	_ = encoder.Encode(s) // show reports a failed write
	_ = encoder.Close()
}

// suggestFromPeaks prints the proxy's rules with limits that fit the week's peaks.
func suggestFromPeaks(cmd *cobra.Command, client *api.Client, format *output, consistent bool) error {
	running, err := client.Rules(cmd.Context())
	if err != nil {
		return err
	}
	if len(running.Rules) == 0 {
		return errors.New("nothing to suggest: the proxy has no rules, and so no groups with peaks; `quotaproxy scan --suggest` finds rules to start from")
	}
	grouping, err := running.Grouping()
	if err != nil {
		return err
	}
	usage, err := client.UsageSince(cmd.Context(), "", api.MaxPeriod, consistent)
	if err != nil {
		return err
	}
	peaks := map[string]int64{}
	for _, g := range slices.Concat(usage.Groups, usage.EmptyGroups) {
		peaks[g.Name] = g.PeakBytes
	}
	rules := survey.Fit(grouping, peaks)
	for i := range rules {
		rules[i].Reserve = running.Rules[i].Reserve // leases may depend on it
	}
	file := newSuggestion(rules)

	watched := watchedFor(usage)
	// The file usually goes unseen into a redirect, and JSON has no comments.
	fmt.Fprintln(cmd.ErrOrStderr(), watched)
	return show(format, file, func(w io.Writer, file suggestion) {
		fmt.Fprintln(w, "# Suggested by quotaproxy usage. Every group has room for twice its peak, and warn mode\n# refuses nothing.")
		fmt.Fprintln(w, "#", strings.ReplaceAll(watched, "\n", "\n# "))
		fmt.Fprintln(w, "# The rules select the same keys as the proxy's. Their other limits and overrides, and the\n# proxy's other settings, are not repeated here.")
		file.write(w)
	})
}

// watchedFor says how much time the peaks cover.
func watchedFor(usage api.Usage) string {
	watched, span := roughly(usage.WatchedSeconds-usage.UnwatchedSeconds), roughly(usage.WatchedSeconds)
	text := "The proxy has watched for " + watched
	if watched != span {
		text += " of the last " + span
	}
	if text += "."; usage.WatchedSeconds < int64(api.MaxPeriod.Seconds()) {
		text += " That is less than a week, so it may have missed a peak."
	}
	if younger := youngerRules(usage, usage.WatchedSeconds); younger != "" {
		text += "\n" + younger
	}
	return text
}
