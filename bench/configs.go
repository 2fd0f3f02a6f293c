package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

func numbered(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i)
	}
	return b.String()
}

// benchConfigs measures what "check" spends on large files, as a reload would.
func benchConfigs(l *lab) error {
	const rule = "quotas:\n- name: a\n  "
	table("The cost of checking a file", "File", "Result", "CPU, s", "Peak RSS, MiB")
	for _, c := range []struct{ name, extension, text string }{
		{"20,000 rules", ".yaml", "quotas:\n" + numbered(20_000, "- {name: r%[1]d, prefixes: [/%[1]d/], mode: hard, max_bytes: 1MiB}\n")},
		{"TOML nested a million deep", ".toml", "a = " + strings.Repeat("[", 1_000_000)},
		{"A 1 MiB alias used 20,000 times", ".yaml", rule + "prefixes: [&p " + strings.Repeat("x", 1<<20) + strings.Repeat(", *p", 20_000) + "]"},
		{"20,000 overlapping ranges", ".yaml", rule + "ranges:\n" + numbered(20_000, "  - {start: a%05[1]d, end: b%05[1]d}\n")},
		{"Just under a million keys", ".yaml", "{" + strings.Repeat("a,", 999_000) + "}"},
	} {
		path := l.newPath("config") + c.extension
		if err := os.WriteFile(path, []byte(c.text), 0o600); err != nil {
			return err
		}
		p, err := l.start("check", nil, l.quotaproxy, "check", "--config", path)
		if err != nil {
			return err
		}
		<-p.exited
		state := p.cmd.ProcessState
		result, known := map[int]string{0: "loaded", 1: "refused"}[state.ExitCode()]
		if !known {
			return p.failure(fmt.Errorf("%s: %s", c.name, state))
		}
		row(c.name, result, fmt.Sprintf("%.2f", (state.UserTime()+state.SystemTime()).Seconds()), fmt.Sprint(state.SysUsage().(*syscall.Rusage).Maxrss/1024))
	}
	return nil
}
