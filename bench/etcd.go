package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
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
		args := []string{"--unsafe-no-fsync"} // waiting for the disk would hide what a proxy costs
		if l.secure != nil {
			args = []string{"--cert-file=" + l.secure.certFile, "--key-file=" + l.secure.keyFile}
		}
		e.process, err = l.start("etcd", nil, l.etcd, append(args, "--data-dir="+l.newPath("etcd"), "--log-level=error",
			"--quota-backend-bytes=8589934592", "--compaction-batch-limit=100000",
			"--listen-client-urls="+l.url(e.address), "--advertise-client-urls="+l.url(e.address),
			"--listen-peer-urls=http://"+peers[i], "--initial-advertise-peer-urls=http://"+peers[i],
			"--name="+strconv.Itoa(i), "--initial-cluster="+strings.Join(initial, ","))...)
		if err != nil {
			return nil, err
		}
	}
	for _, e := range members {
		if e.conn, err = l.dial(e.address); err != nil {
			return nil, err
		}
		e.kv = pb.NewKVClient(e.conn)
		if err := l.await(e.process, func() error {
			e.conn.ResetConnectBackoff()
			_, err := e.kv.Range(l.ctx, &pb.RangeRequest{Key: []byte("ready")})
			return err
		}); err != nil {
			return nil, err
		}
	}
	return members, nil
}

func (l *lab) dial(address string) (*grpc.ClientConn, error) {
	creds := insecure.NewCredentials()
	if l.secure != nil {
		creds = credentials.NewTLS(l.secure.client)
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(creds),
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
