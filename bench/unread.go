package main

import (
	"context"
	"fmt"
	"net"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	unreadKeys  = 16
	unreadValue = 1 << 20
	// unreadFor is several times what etcd needs to send all that the proxy will take.
	unreadFor = 5 * time.Second
)

var unreadList = &pb.RangeRequest{Key: []byte("/t/loud/"), RangeEnd: []byte("/t/loud0")}

// An unreadLoad asks for replies that it never reads.
type unreadLoad struct {
	name string
	ask  func(*lab, *path) error
}

func unreadLoads() []unreadLoad {
	list := func(ctx context.Context, conn *grpc.ClientConn) error {
		stream, err := conn.NewStream(ctx, &grpc.StreamDesc{}, pb.KV_Range_FullMethodName)
		if err != nil {
			return err
		}
		return stream.SendMsg(unreadList)
	}
	return []unreadLoad{
		{"100 unread Ranges of 16 MiB", func(l *lab, p *path) error { return l.leaveUnread(p, 1, 100, list) }},
		{"100 unread Ranges of 16 MiB, on 100 connections", func(l *lab, p *path) error { return l.leaveUnread(p, 100, 100, list) }},
		{"100 unread Ranges of 16 MiB, as JSON", (*lab).leaveJSONUnread},
		{"40 unread watches from revision 1", func(l *lab, p *path) error {
			return l.leaveUnread(p, connections, 40, func(ctx context.Context, conn *grpc.ClientConn) error {
				_, err := openWatch(ctx, conn, &pb.WatchCreateRequest{Key: unreadList.Key, RangeEnd: unreadList.RangeEnd, StartRevision: 1})
				return err
			})
		}},
		{"2,000 unread live watches", func(l *lab, p *path) error {
			put := &pb.PutRequest{Key: []byte("/t/loud/live"), Value: make([]byte, 10_000)}
			err := l.leaveUnread(p, connections, 2000, func(ctx context.Context, conn *grpc.ClientConn) error {
				stream, err := openWatch(ctx, conn, &pb.WatchCreateRequest{Key: put.Key})
				if err == nil {
					_, err = stream.Recv()
				}
				return err
			})
			for i := 0; i < 60 && err == nil; i++ {
				_, err = p.etcd.kv.Put(l.ctx, put)
			}
			return err
		}},
	}
}

// peakUnder also has a neighbour read 4 MiB, once the load has had its time.
func (l *lab) peakUnder(u unreadLoad) (float64, string, error) {
	e, err := l.startEtcd()
	if err != nil {
		return 0, "", err
	}
	for i := range 2 * unreadKeys { // each twice, for the history
		if _, err := e.kv.Put(l.ctx, &pb.PutRequest{Key: loudKey(i % unreadKeys), Value: make([]byte, unreadValue)}); err != nil {
			return 0, "", err
		}
	}
	p, err := l.open(quotaproxy, e)
	if err != nil {
		return 0, "", err
	}
	if err := u.ask(l, p); err != nil {
		return 0, "", err
	}
	time.Sleep(unreadFor)
	began := time.Now()
	err = readAtLeast(l.ctx, l.newClient(p, 0, 1), &pb.RangeRequest{Key: loudKey(0), RangeEnd: loudKey(4)}, 4*unreadValue)
	return p.proxy.peakMiB(), fmt.Sprintf("a neighbour read 4 MiB in %d ms", time.Since(began).Milliseconds()), err
}

// leaveUnread spreads calls over connections that take 64 KiB of each, and no more.
func (l *lab) leaveUnread(p *path, conns, calls int, call func(context.Context, *grpc.ClientConn) error) error {
	for range conns {
		conn, err := grpc.NewClient("passthrough:///"+p.address, grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithNoProxy(), grpc.WithStaticStreamWindowSize(64<<10))
		if err != nil {
			return err
		}
		l.cleanups = append(l.cleanups, func() { _ = conn.Close() })
		for range calls / conns {
			if err := call(l.ctx, conn); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *lab) leaveJSONUnread(p *path) error {
	const body = `{"key":"L3QvbG91ZC8=","range_end":"L3QvbG91ZDA="}` // unreadList
	for range 100 {
		conn, err := net.Dial("tcp", p.address)
		if err != nil {
			return err
		}
		l.cleanups = append(l.cleanups, func() { _ = conn.Close() })
		if _, err := fmt.Fprintf(conn, "POST /v3/kv/range HTTP/1.1\r\nHost: proxy\r\nContent-Length: %d\r\n\r\n%s", len(body), body); err != nil {
			return err
		}
	}
	return nil
}
