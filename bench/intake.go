package main

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"
)

const hugeValue = 60 << 20

// benchIntake sends requests that the proxy takes and etcd does not, all at once.
func benchIntake(l *lab) error {
	e, err := l.startEtcd()
	if err != nil {
		return err
	}
	huge := &pb.PutRequest{Key: []byte("huge"), Value: make([]byte, hugeValue)}
	overGRPC := func(options ...grpc.CallOption) func(*path, int) error {
		return func(p *path, client int) error {
			if _, err := p.kv(client).Put(l.ctx, huge, options...); status.Code(err) != codes.ResourceExhausted {
				return fmt.Errorf("want etcd to find the put too large, got %w", err)
			}
			return nil
		}
	}
	asJSON := fmt.Appendf(nil, `{"key":"aw==","value":%q}`, base64.StdEncoding.EncodeToString(huge.Value))
	overJSON := func(p *path, _ int) error {
		reply, err := http.Post("http://"+p.address+"/v3/kv/put", "application/json", bytes.NewReader(asJSON))
		if err != nil {
			return err
		}
		if reply.Body.Close(); reply.StatusCode != http.StatusTooManyRequests {
			return fmt.Errorf("want etcd to find the put too large, got %s", reply.Status)
		}
		return nil
	}

	table("Sixteen Puts of 60 MiB of zeros at once", "Sent as", "Peak RSS, MiB", "Worst", "All answered in, s")
	for _, form := range []struct {
		name string
		send func(p *path, client int) error
	}{{"gRPC with gzip", overGRPC(grpc.UseCompressor(gzip.Name))}, {"gRPC", overGRPC()}, {"JSON", overJSON}} {
		var peaks, times sample
		for range l.heavyRounds() {
			p, err := l.open(quotaproxy, e) // afresh, since a peak never falls
			if err != nil {
				return err
			}
			var puts errgroup.Group
			began := time.Now()
			for client := range 16 {
				puts.Go(func() error { return form.send(p, client) })
			}
			if err := puts.Wait(); err != nil {
				return fmt.Errorf("%s: %w", form.name, err)
			}
			peaks, times = append(peaks, p.proxy.peakMiB()), append(times, time.Since(began).Seconds())
			p.proxy.stop(syscall.SIGKILL)
		}
		row(form.name, peaks.median(0), fmt.Sprintf("%.0f", peaks.quantile(1)), times.median(1))
	}
	return nil
}
