package etcdtest

import (
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// The proxy asks for Status all the time, also of a member that a test stops.
func TestStopEndsCallsBeforeItClosesTheFile(t *testing.T) {
	for range 5 {
		e := Start(t)
		maintenance := pb.NewMaintenanceClient(Conn(t, e.URL))
		status := func() error {
			_, err := maintenance.Status(t.Context(), &pb.StatusRequest{})
			return err
		}
		if err := status(); err != nil {
			t.Fatal(err)
		}
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				for range 1_000_000 {
					if status() != nil {
						return
					}
				}
				t.Error("a stopped member still answers")
			})
		}
		e.Stop()
		callers.Wait()
	}
}
