package main

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// etcd is a cluster of one member.
type etcd struct {
	*process
	address string
	conn    *grpc.ClientConn
	kv      pb.KVClient
}

func (l *lab) startEtcd() (e *etcd, err error) {
	e = &etcd{}
	var peer string
	if err := freeAddresses(&e.address, &peer); err != nil {
		return nil, err
	}
	// Waiting for the disk would hide what a proxy costs.
	e.process, err = l.start("etcd", nil, l.etcd, "--unsafe-no-fsync", "--data-dir="+l.newPath("etcd"), "--log-level=error",
		"--quota-backend-bytes=8589934592", "--listen-client-urls=http://"+e.address, "--advertise-client-urls=http://"+e.address,
		"--listen-peer-urls=http://"+peer, "--initial-advertise-peer-urls=http://"+peer, "--initial-cluster=default=http://"+peer)
	if err != nil {
		return nil, err
	}
	if err := l.await(e.process, func() error { return l.fetch(e.address, "/readyz", io.Discard) }); err != nil {
		return nil, err
	}
	e.conn, err = l.dial(e.address)
	e.kv = pb.NewKVClient(e.conn)
	return e, err
}

func (l *lab) dial(address string) (*grpc.ClientConn, error) {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err == nil {
		l.cleanups = append(l.cleanups, func() { _ = conn.Close() })
	}
	return conn, err
}

// compact drops the history, so that later slices find etcd as earlier ones did.
func (l *lab) compact(e *etcd) error {
	reply, err := e.kv.Put(l.ctx, &pb.PutRequest{Key: []byte("compact_rev_key")})
	if err == nil {
		_, err = e.kv.Compact(l.ctx, &pb.CompactionRequest{Revision: reply.Header.Revision, Physical: true})
	}
	return err
}

func (l *lab) proposals(e *etcd) (float64, error) {
	const name = "etcd_server_proposals_committed_total "
	var page strings.Builder
	if err := l.fetch(e.address, "/metrics", &page); err != nil {
		return 0, err
	}
	for line := range strings.Lines(page.String()) {
		if value, found := strings.CutPrefix(line, name); found {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, fmt.Errorf("etcd has no metric %s", name)
}
