package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// Cluster is three members. They talk to each other through relays in the test,
// so that one can be cut off from its peers while clients still reach it.
type Cluster struct {
	Members []*Member

	t        testing.TB
	mu       sync.Mutex
	isolated *Member
	relayed  map[*http.Request]func() bool // ends a request in progress if it crosses the cut
	links    map[route]*etcdtest.Link
}

// route is the way of one member's requests, known by its peer URL, to another.
type route struct {
	from string
	to   *Member
}

// StartCluster runs three members and waits until each serves.
func StartCluster(t testing.TB, options ...EtcdOption) *Cluster {
	t.Helper()
	c := &Cluster{t: t, relayed: map[*http.Request]func() bool{}, links: map[route]*etcdtest.Link{}}
	var initial []string
	for i := range 3 {
		m := newMember(t, fmt.Sprintf("etcd-%d", i), options)
		m.PeerURL = c.relay(m)
		initial = append(initial, m.Name+"="+m.PeerURL)
		c.Members = append(c.Members, m)
	}
	c.mu.Lock()
	for _, from := range c.Members {
		for _, to := range c.Members {
			c.links[route{from.PeerURL, to}] = etcdtest.NewLink(t, to.listenPeerURL)
		}
	}
	c.mu.Unlock()
	for _, m := range c.Members {
		m.initialCluster = strings.Join(initial, ",")
		m.Launch()
	}
	for _, m := range c.Members {
		m.WaitReady()
	}
	return c
}

// Endpoints lists the members' client URLs, in order.
func (c *Cluster) Endpoints() []string {
	var urls []string
	for _, m := range c.Members {
		urls = append(urls, m.URL)
	}
	return urls
}

// Leader waits until exactly one member that answers claims to lead.
func (c *Cluster) Leader() *Member {
	c.t.Helper()
	var leaders []*Member
	etcdtest.Eventually(c.t, "a leader", func() error {
		var problems error
		leaders = nil
		for _, m := range c.Members {
			if !m.Running() {
				continue
			}
			leads, err := m.leads()
			problems = errors.Join(problems, err)
			if leads {
				leaders = append(leaders, m)
			}
		}
		if len(leaders) != 1 {
			return errors.Join(fmt.Errorf("%d members claim to lead", len(leaders)), problems)
		}
		return nil
	})
	return leaders[0]
}

// Isolate cuts m off from its peers, and rejoins the member isolated before.
// It returns once the cut is complete: a stream that is only being ended can still
// carry the heartbeats by which m would answer a linearizable read.
func (c *Cluster) Isolate(m *Member) {
	c.t.Helper()
	etcdtest.Eventually(c.t, "the isolated member's streams to end", func() (err error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.isolated = m
		for _, endIfCut := range c.relayed {
			if endIfCut() {
				err = errors.New("one is still open")
			}
		}
		return err
	})
}

// Heal undoes Isolate.
func (c *Cluster) Heal() { c.Isolate(nil) }

// Lag makes raft's messages reach m late by d, or on time again if d is 0. They
// come as the endless replies to requests that m makes.
func (c *Cluster) Lag(m *Member, d time.Duration) {
	for _, to := range c.Members {
		c.links[route{m.PeerURL, to}].Delay(d)
	}
}

// relay returns a URL that leads to the member's peer port. It must understand
// HTTP: only a header tells which member a request comes from.
func (c *Cluster) relay(to *Member) string {
	transport := &http.Transport{}
	forward := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		c.mu.Lock()
		defer c.mu.Unlock()
		target := to.listenPeerURL
		if link := c.links[route{r.In.Header.Get("X-PeerURLs"), to}]; link != nil {
			target = link.URL
		}
		r.SetURL(&url.URL{Scheme: "http", Host: strings.TrimPrefix(target, "http://")})
	}}
	forward.Transport, forward.FlushInterval, forward.ErrorLog = transport, -1, log.New(io.Discard, "", 0)
	// etcd panics on some statuses that it does not expect of a peer, so hang up.
	forward.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		from := r.Header.Get("X-PeerURLs")
		endIfCut := func() (cut bool) {
			if cut = c.isolated != nil && (c.isolated == to || c.isolated.PeerURL == from); cut {
				cancel()
			}
			return cut
		}
		c.mu.Lock()
		if endIfCut() {
			c.mu.Unlock()
			panic(http.ErrAbortHandler)
		}
		c.relayed[r] = endIfCut
		c.mu.Unlock()
		defer func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.relayed, r)
		}()
		forward.ServeHTTP(w, r.WithContext(ctx))
	}))
	c.t.Cleanup(func() {
		_ = server.Config.Close() // unlike server.Close, it does not wait for raft's endless streams
		transport.CloseIdleConnections()
	})
	return server.URL
}
