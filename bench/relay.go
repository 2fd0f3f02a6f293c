package main

import (
	"io"
	"net"
	"sync/atomic"
	"time"
)

// relay passes TCP on, and can make the replies late.
type relay struct {
	address string
	delay   atomic.Int64
}

func (l *lab) startRelay(target string) (*relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r, closed := &relay{address: listener.Addr().String()}, make(chan struct{})
	l.cleanups = append(l.cleanups, func() {
		_ = listener.Close()
		close(closed)
	})
	go func() {
		for down, err := listener.Accept(); err == nil; down, err = listener.Accept() {
			go r.pass(down, target, closed)
		}
	}()
	return r, nil
}

func (r *relay) delayBy(d time.Duration) { r.delay.Store(int64(d)) }

func (r *relay) pass(down net.Conn, target string, closed <-chan struct{}) {
	defer down.Close()
	up, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		defer up.Close()
		_, _ = io.Copy(up, down) // either end may hang up
	}()
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 4096)
	go func() {
		defer close(pieces)
		for err := error(nil); err == nil; {
			data, n := make([]byte, 4096), 0
			n, err = up.Read(data)
			pieces <- piece{data[:n], time.Now().Add(time.Duration(r.delay.Load()))}
		}
	}()
	for p := range pieces {
		select {
		case <-time.After(time.Until(p.due)):
			_, _ = down.Write(p.data) // if this fails, so does the copy above
		case <-closed:
		}
	}
}
