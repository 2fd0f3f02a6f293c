package checkpoint

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestTheLogHasItsRoomBeforeBadgerWritesToIt(t *testing.T) {
	s, _ := open(t, t.TempDir())
	must(t, s.Save(newStory(10).next(10), clusterID))
	info, err := os.Stat(filepath.Join(s.current.path, "00001.mem"))
	must(t, err)
	if taken := info.Sys().(*syscall.Stat_t).Blocks * 512; taken < info.Size() {
		t.Errorf("the disk has set aside %d of the log's %d bytes", taken, info.Size())
	}
}
