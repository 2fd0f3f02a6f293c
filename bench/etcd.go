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

// etcd is one member.
type etcd struct {
	*process
	address string
	conn    *grpc.ClientConn
	kv      pb.KVClient
}

// startEtcd starts a cluster of one member.
func (l *lab) startEtcd() (*etcd, error) {
	members, err := l.startCluster(1)
	if err != nil {
		return nil, err
	}
	return members[0], nil
}

func (l *lab) startCluster(size int) (members []*etcd, err error) {
	peers, initial := make([]string, size), make([]string, size)
	var addresses []*string
	for i := range size {
		members = append(members, &etcd{})
		addresses = append(addresses, &members[i].address, &peers[i])
	}
	if err := freeAddresses(addresses...); err != nil {
		return nil, err
	}
	for i, peer := range peers {
		initial[i] = fmt.Sprintf("%d=http://%s", i, peer)
	}
	for i, e := range members {
		// Waiting for the disk would hide what a proxy costs.
		e.process, err = l.start("etcd", nil, l.etcd, "--unsafe-no-fsync", "--data-dir="+l.newPath("etcd"), "--log-level=error",
			"--quota-backend-bytes=8589934592", "--listen-client-urls=http://"+e.address, "--advertise-client-urls=http://"+e.address,
			"--listen-peer-urls=http://"+peers[i], "--initial-advertise-peer-urls=http://"+peers[i],
			"--name="+strconv.Itoa(i), "--initial-cluster="+strings.Join(initial, ","))
		if err != nil {
			return nil, err
		}
	}
	for _, e := range members {
		if err := l.await(e.process, func() error { return l.fetch(e.address, "/readyz", io.Discard) }); err != nil {
			return nil, err
		}
		if e.conn, err = l.dial(e.address); err != nil {
			return nil, err
		}
		e.kv = pb.NewKVClient(e.conn)
	}
	return members, nil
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
