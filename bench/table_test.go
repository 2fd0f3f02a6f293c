package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestATableReplacesOnlyTheOneWithItsCaption(t *testing.T) {
	const before, after = "**Other**\n\n| 1 |\n\n", "\nText.\n"
	file := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(file, []byte(before+"**A (b)**\n\n| old |\n| rows |\n"+after), 0o600); err != nil {
		t.Fatal(err)
	}
	table("A (b)", "Keys")
	row(withCommas(1_002_003))
	if err := updateFiles(file); err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile(file); string(got) != before+"**A (b)**\n\n| Keys |\n|---|\n| 1,002,003 |\n"+after {
		t.Errorf("the page is now:\n%s", got)
	}
}
