//go:build e2e

package page

import (
	"bytes"
	"fmt"
	"image/color"
	"image/png"
	"regexp"
	"slices"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// What a reader of the page does and sees.

const names = "#groups td.name a"

func column(id string) string { return fmt.Sprintf("#groups td[data-column=%s]", id) }

func cell(row int, id string) string {
	return fmt.Sprintf("#groups tbody tr:nth-child(%d) td[data-column=%s]", row, id)
}

// texts returns the text of every visible element that matches selector.
func (b *browser) texts(selector string) []string {
	b.t.Helper()
	return eval[[]string](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.textContent)`, selector))
}

// expect waits until the elements that match selector read want.
func (b *browser) expect(selector string, want ...string) {
	b.t.Helper()
	etcdtest.Eventually(b.t, selector, func() error {
		if got := b.texts(selector); !slices.Equal(got, want) {
			return fmt.Errorf("got %q, want %q; problems: %v", got, want, b.problems)
		}
		return nil
	})
}

func (b *browser) expectMatch(selector, pattern string) {
	b.t.Helper()
	etcdtest.Eventually(b.t, selector, func() error {
		if got := strings.Join(b.texts(selector), "\n"); !regexp.MustCompile(pattern).MatchString(got) {
			return fmt.Errorf("got %q, want %s", got, pattern)
		}
		return nil
	})
}

func (b *browser) expectClean(origin string) {
	b.t.Helper()
	for _, problem := range b.problems {
		b.t.Errorf("the browser reported %s", problem)
	}
	if len(b.requests) == 0 {
		b.t.Error("no request was seen")
	}
	for _, url := range b.requests {
		if !strings.HasPrefix(url, origin+"/") {
			b.t.Errorf("the page fetched %s", url)
		}
	}
}

func (b *browser) brightness() uint8 {
	return color.GrayModel.Convert(must(png.Decode(bytes.NewReader(b.screenshot()))).At(2, 2)).(color.Gray).Y
}

// expectTrue waits until a JavaScript expression holds.
func (b *browser) expectTrue(expression string) {
	b.t.Helper()
	etcdtest.Eventually(b.t, expression, func() error {
		if !eval[bool](b, expression) {
			return fmt.Errorf("it is false at %s; problems: %v", eval[string](b, "location.href"), b.problems)
		}
		return nil
	})
}

// expectInView waits until nothing hides the start of an element.
func (b *browser) expectInView(selector string) {
	b.t.Helper()
	b.expectTrue(fmt.Sprintf(`{
		const element = document.querySelector(%q), box = element?.getClientRects()[0];
		Boolean(box) && element.contains(document.elementFromPoint(box.x + 2, box.y + box.height / 2));
	}`, selector))
}

// press pushes the mouse's button in the middle of an element.
func (b *browser) press(selector string) (release func()) {
	b.t.Helper()
	b.expectTrue(fmt.Sprintf(`Boolean(document.querySelector(%q)?.checkVisibility())`, selector))
	at := eval[struct{ X, Y float64 }](b, fmt.Sprintf(`{
		const element = document.querySelector(%q);
		element.scrollIntoView({block: "center"});
		const box = element.getClientRects()[0];
		({x: box.x + box.width / 2, y: box.y + box.height / 2});
	}`, selector))
	send := func(kind string) {
		b.do("Input.dispatchMouseEvent", object{"type": kind, "x": at.X, "y": at.Y, "button": "left", "clickCount": 1})
	}
	send("mousePressed")
	return func() { send("mouseReleased") }
}

func (b *browser) click(selector string) { b.t.Helper(); b.press(selector)() }

func (b *browser) key(name string) {
	b.t.Helper()
	for _, kind := range []string{"keyDown", "keyUp"} {
		b.do("Input.dispatchKeyEvent", object{"type": kind, "key": name, "windowsVirtualKeyCode": map[string]int{"Enter": 13, "Escape": 27}[name]})
	}
}

func (b *browser) run(script string) { b.t.Helper(); eval[bool](b, "{"+script+"; true}") }

// search types over what the search box holds.
func (b *browser) search(text string) {
	b.t.Helper()
	eval[bool](b, `{ const box = document.getElementById("search"); box.focus(); box.select(); true }`)
	b.do("Input.insertText", object{"text": text})
}

// refresh comes back to the tab, which spares a test the wait for the next refresh.
func (b *browser) refresh() {
	b.t.Helper()
	b.run(`document.dispatchEvent(new Event("visibilitychange"))`)
}

// closeSheet returns once the link has lost the sheet too.
func (b *browser) closeSheet() {
	b.t.Helper()
	b.click("#close")
	// A document that is still loading has no dialog yet.
	b.expectTrue(`document.querySelector("dialog")?.open === false && !/group=|rules=/.test(location.hash)`)
}
