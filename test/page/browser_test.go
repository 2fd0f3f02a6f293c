//go:build e2e

package page

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// browser is one tab of a headless Chromium, driven through the DevTools
// protocol on a pair of pipes, so that it opens no port.
type browser struct {
	t        *testing.T
	commands *os.File
	answers  *os.File
	reader   *bufio.Reader
	lastID   int
	session  string
	loads    int // of documents

	problems []string // exceptions and console errors, CSP violations among them
	requests []string // every URL that the page asked for
}

type object = map[string]any // the protocol's parameters are free-form JSON

func findChromium(t *testing.T) string {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome", "google-chrome-stable"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatal("the page tests need chromium on PATH")
	return ""
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startBrowser(t *testing.T) *browser {
	t.Helper()
	dir := t.TempDir()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--remote-debugging-pipe", "--hide-scrollbars",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=" + filepath.Join(dir, "profile"),
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	theirCommands, commands, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer theirCommands.Close()
	answers, theirAnswers, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer theirAnswers.Close()
	log := must(os.Create(filepath.Join(dir, "log")))
	defer log.Close()

	cmd := exec.Command(findChromium(t), append(args, "about:blank")...)
	cmd.ExtraFiles, cmd.Stderr = []*os.File{theirCommands, theirAnswers}, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // its children would keep writing to the profile
		_ = cmd.Wait()
		_ = commands.Close()
		_ = answers.Close()
		if t.Failed() {
			t.Logf("Chromium's log:\n%.4000s", must(os.ReadFile(log.Name())))
		}
		etcdtest.Eventually(t, "the profile to go", func() error { return os.RemoveAll(dir) })
	})

	b := &browser{t: t, commands: commands, answers: answers, reader: bufio.NewReader(answers)}
	target := call[struct{ TargetID string }](b, "Target.createTarget", object{"url": "about:blank"})
	b.session = call[struct{ SessionID string }](b, "Target.attachToTarget", object{"targetId": target.TargetID, "flatten": true}).SessionID
	for _, domain := range []string{"Runtime", "Log", "Network", "Page"} {
		b.do(domain+".enable", nil)
	}
	b.resize(1280, 800)
	return b
}

func call[Result any](b *browser, method string, params object) Result {
	b.t.Helper()
	b.lastID++
	request := object{"id": b.lastID, "method": method, "params": params}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	if _, err := b.commands.Write(append(must(json.Marshal(request)), 0)); err != nil {
		b.t.Fatalf("%s: %v", method, err)
	}
	_ = b.answers.SetReadDeadline(time.Now().Add(etcdtest.Patience))
	for {
		data, err := b.reader.ReadBytes(0)
		if err != nil {
			b.t.Fatalf("%s: %v", method, err)
		}
		var message struct {
			ID     int
			Method string
			Result Result
			Error  json.RawMessage
			Params struct {
				Entry   struct{ Level string }
				Request struct{ URL string }
			}
		}
		if err := json.Unmarshal(data[:len(data)-1], &message); err != nil {
			b.t.Fatalf("%s: %v in %s", method, err, data)
		}
		switch {
		case message.Error != nil:
			b.t.Fatalf("%s: %s", method, message.Error)
		case message.ID == b.lastID:
			return message.Result
		case message.Method == "Runtime.exceptionThrown", message.Params.Entry.Level == "error":
			b.problems = append(b.problems, string(data))
		case message.Method == "Page.loadEventFired":
			b.loads++
		case message.Method == "Network.requestWillBeSent":
			b.requests = append(b.requests, message.Params.Request.URL)
		}
	}
}

func (b *browser) do(method string, params object) {
	b.t.Helper()
	call[struct{}](b, method, params)
}

// eval returns the value of a JavaScript expression.
func eval[T any](b *browser, expression string) T {
	b.t.Helper()
	answer := call[struct {
		Result           struct{ Value T }
		ExceptionDetails json.RawMessage
	}](b, "Runtime.evaluate", object{"expression": expression, "returnByValue": true})
	if answer.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, answer.ExceptionDetails)
	}
	return answer.Result.Value
}

func (b *browser) open(url string) { b.t.Helper(); b.do("Page.navigate", object{"url": url}) }

// reload waits for the new document, since a script that is sent sooner can fail.
func (b *browser) reload() {
	b.t.Helper()
	before := b.loads
	b.do("Page.reload", nil)
	etcdtest.Eventually(b.t, "the page to load", func() error {
		if b.do("Browser.getVersion", nil); b.loads == before { // events are read only during a call
			return errors.New("it has not")
		}
		return nil
	})
}

// step is the tab's place in its history.
func (b *browser) step() int {
	return call[struct{ CurrentIndex int }](b, "Page.getNavigationHistory", nil).CurrentIndex
}

func (b *browser) resize(width, height int) {
	b.do("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
}

func (b *browser) prefer(scheme string) {
	b.do("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
}

func (b *browser) screenshot() []byte {
	return call[struct{ Data []byte }](b, "Page.captureScreenshot", object{"format": "png"}).Data
}
