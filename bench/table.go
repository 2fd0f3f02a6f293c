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

// updateFile moves the printed tables into a document, if one is named.
func updateFile(name string) error {
	tables := printed
	if printed = nil; name == "" {
		return nil
	}
	text, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	for _, table := range tables {
		caption, _, _ := strings.Cut(table, "\n")
		old := regexp.MustCompile(regexp.QuoteMeta(caption) + `\n\n(\|.*\n)+`)
		if !old.Match(text) {
			fmt.Fprintf(os.Stderr, "bench: %s has no table %s\n", name, caption)
		}
		text = old.ReplaceAllLiteral(text, []byte(table))
	}
	return os.WriteFile(name, text, 0o600)
}
