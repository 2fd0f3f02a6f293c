package image

import (
	"os"
	"runtime"
	"strings"
	"testing"
)

func TestAProgramThatNeedsTheCLibraryIsRefused(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has an image")
	}
	dynamic, err := os.ReadFile("/bin/sh")
	if err != nil {
		t.Fatal(err)
	}
	if err := checkStatic(dynamic); err == nil || !strings.Contains(err.Error(), "CGO_ENABLED=0") {
		t.Errorf("got %v, want the way to build a static one", err)
	}
}
