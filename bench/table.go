package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

// printed holds the tables of the section that is running, each under its caption.
var printed []string

func table(title string, columns ...string) {
	fmt.Println()
	printed = append(printed, "")
	emit(fmt.Sprintf("**%s**\n\n", title))
	row(columns...)
	emit("|" + strings.Repeat("---|", len(columns)) + "\n")
}

func row(cells ...string) { emit("| " + strings.Join(cells, " | ") + " |\n") }

func withCommas(n int) string {
	if n < 1000 {
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("%s,%03d", withCommas(n/1000), n%1000)
}

func emit(text string) {
	fmt.Print(text)
	printed[len(printed)-1] += text
}

// updateFiles moves each printed table into the documents that have its caption.
func updateFiles(names ...string) error {
	tables := printed
	printed = nil
	for _, table := range tables {
		caption, _, _ := strings.Cut(table, "\n")
		old := regexp.MustCompile(regexp.QuoteMeta(caption) + `\n\n(\|.*\n)+`)
		found := false
		for _, name := range names {
			text, err := os.ReadFile(name)
			if err != nil {
				return err
			}
			found = found || old.Match(text)
			if err := os.WriteFile(name, old.ReplaceAllLiteral(text, []byte(table)), 0o600); err != nil {
				return err
			}
		}
		if !found && len(names) > 0 {
			fmt.Fprintf(os.Stderr, "bench: no table %s in %s\n", caption, strings.Join(names, " or "))
		}
	}
	return nil
}
