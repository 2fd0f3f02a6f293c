package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// output is a command's -o flag.
type output struct {
	cmd    *cobra.Command
	format string
}

func addOutputFlag(cmd *cobra.Command) *output {
	o := &output{cmd: cmd, format: "table"}
	addChoice(cmd, &o.format, "output", "o", "output format", "table", "json")
	return o
}

func (o *output) json() bool { return o.format == "json" }

// show prints a command's result as JSON, or through text.
func show[T any](o *output, result T, text func(io.Writer, T)) error {
	w := bufio.NewWriter(o.cmd.OutOrStdout())
	if o.json() {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(result); err != nil {
			return err
		}
	} else {
		text(w, result)
	}
	return w.Flush()
}

// table aligns text in columns. Unlike text/tabwriter, it can align figures to
// the right beside names to the left.
type table struct {
	right []bool
	rows  [][]string
}

// newTable takes the headings. One that starts with ">" aligns its column to the right.
func newTable(headings ...string) *table {
	t := &table{rows: [][]string{nil}}
	for _, heading := range headings {
		text, right := strings.CutPrefix(heading, ">")
		t.rows[0] = append(t.rows[0], text)
		t.right = append(t.right, right)
	}
	return t
}

// add cuts a cell that is too long, since every row would be padded to it.
func (t *table) add(cells ...string) {
	for i, cell := range cells {
		cells[i] = keyspace.Shorten(cell)
	}
	t.addWhole(cells...)
}

// addWhole is for a rule, whose list of prefixes is long but is not a name.
func (t *table) addWhole(cells ...string) { t.rows = append(t.rows, cells) }

// write leaves out a column that is empty in every row, and marks other empty cells with a dash.
func (t *table) write(w io.Writer) {
	widths := make([]int, len(t.right))
	used := make([]bool, len(t.right))
	for r, row := range t.rows {
		for c, cell := range row {
			widths[c] = max(widths[c], utf8.RuneCountInString(cell))
			used[c] = used[c] || r > 0 && cell != ""
		}
	}
	for r, row := range t.rows {
		var line strings.Builder
		for c, cell := range row {
			if !used[c] {
				continue
			}
			if cell == "" && r > 0 && t.rows[0][c] != "" {
				cell = "-"
			}
			padding := strings.Repeat(" ", widths[c]-utf8.RuneCountInString(cell))
			if t.right[c] {
				line.WriteString(padding + cell + "  ")
			} else {
				line.WriteString(cell + padding + "  ")
			}
		}
		fmt.Fprintln(w, strings.TrimRight(line.String(), " "))
	}
}

const barWidth = 10

// bar draws a fraction, or nothing for a negative one. It rounds down, so that
// only what is full looks full.
func bar(fraction float64) string {
	if fraction < 0 {
		return ""
	}
	hundredths := int(math.Floor(min(fraction, 10)*100 + 1e-9))
	label := strconv.Itoa(hundredths) + "%"
	if fraction >= 10 {
		label = ">999%"
	}
	filled := min(hundredths*barWidth/100, barWidth)
	return fmt.Sprintf("%s%s %4s", strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled), label)
}

func share(part, whole int64) float64 { return float64(part) / float64(max(whole, 1)) }

func size[N int64 | uint64](n N) string { return keyspace.FormatSize(int64(n)) }

func number[N int | int64 | uint64](n N) string { return strconv.FormatInt(int64(n), 10) }

func plural[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// ifSet and ifAny leave a cell empty for what does not apply.
func ifSet[T any](value *T, format func(T) string) string {
	if value == nil {
		return ""
	}
	return format(*value)
}

func ifAny[N int64 | uint64](n N, format func(N) string) string {
	if n == 0 {
		return ""
	}
	return format(n)
}
