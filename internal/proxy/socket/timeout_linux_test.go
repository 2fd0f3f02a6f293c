package socket

import (
	"errors"
	"syscall"
	"testing"
	"time"
)

func TestAPeerThatTakesNothingIsGivenUp(t *testing.T) {
	near, far, err := pipe("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer near.Close()
	defer far.Close()
	if err := errors.Join(GiveUpAfter(near, 100*time.Millisecond), near.SetDeadline(time.Now().Add(30*time.Second))); err != nil {
		t.Fatal(err)
	}
	// More than the buffers of both ends hold.
	if _, err := Tune(near).Write(make([]byte, 64<<20)); !errors.Is(err, syscall.ETIMEDOUT) {
		t.Errorf("got %v, want the kernel's time-out", err)
	}
}
