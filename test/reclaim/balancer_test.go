//go:build e2e

package reclaim

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"
)

// balanceConnections gives each connection to the next of the endpoints.
func balanceConnections(listener net.Listener, endpoints []string) {
	for n := 0; ; n++ {
		down, err := listener.Accept()
		if err != nil {
			return
		}
		up, err := net.Dial("tcp", strings.TrimPrefix(endpoints[n%len(endpoints)], "http://"))
		if err != nil {
			_ = down.Close()
			continue
		}
		for to, from := range map[net.Conn]net.Conn{up: down, down: up} {
			go func() {
				_, _ = io.Copy(to, from)
				_ = to.Close()
			}()
		}
	}
}

// balanceCalls gives each call to the next of the endpoints, and returns its URL.
func balanceCalls(t *testing.T, endpoints []string) string {
	var calls atomic.Int64
	var grpc http.Protocols
	grpc.SetUnencryptedHTTP2(true)
	server := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Transport: &http.Transport{Protocols: &grpc}, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", strings.TrimPrefix(endpoints[int(calls.Add(1))%len(endpoints)], "http://")
		},
	})
	server.Config.Protocols = &grpc
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}
