package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/admin"
	"github.com/quotaproxy/quotaproxy/internal/proxy"
	"github.com/quotaproxy/quotaproxy/internal/proxy/listener"
)

func (s *Server) startProxy() error {
	cfg := s.Config
	if cfg.WatchOnly() {
		s.Log.Info("listen is off: watching etcd, and enforcing nothing", zap.Strings("etcd", cfg.Etcd.Endpoints))
		return nil
	}
	tlsConfig, err := listener.TLS(cfg.TLS, s.Log)
	if err != nil {
		return fmt.Errorf("tls: %w", err)
	}
	front, err := proxy.New(proxy.Options{
		Enforcer: s.enforcer, Upstream: s.etcd, TLS: tlsConfig, AdvertiseURLs: cfg.AdvertiseURLs,
		Limits: cfg.Limits, Log: s.Log, Registerer: s.registry,
	})
	if err != nil {
		return err
	}
	s.onStop(func() {
		ctx, cancel := context.WithTimeout(context.Background(), cfg.ShutdownTimeout)
		defer cancel()
		if err := front.Shutdown(ctx); err != nil {
			s.Log.Warn("calls were still running at shutdown_timeout and have been cut", zap.Error(err))
		}
	})
	l, err := listener.Listen(cfg.Listen)
	if err != nil {
		return fmt.Errorf("listen: %w", err)
	}
	s.clientAddr = l.Addr()
	s.serve("client", func() error { return front.Serve(l) })
	s.Log.Info("serving etcd clients", zap.Stringer("address", l.Addr()), zap.Bool("tls", tlsConfig != nil), zap.Strings("etcd", cfg.Etcd.Endpoints))
	return nil
}

func (s *Server) startAdmin() error {
	cfg := s.Config.Admin
	if cfg.Listen == "" {
		return nil
	}
	tlsConfig, err := listener.TLS(cfg.TLS, s.Log)
	if err != nil {
		return fmt.Errorf("admin.tls: %w", err)
	}
	handler, err := admin.New(admin.Options{
		Enforcer: s.enforcer, Registry: s.registry, Draining: s.draining.Load, Problems: s.problems, Reclaiming: s.reclaiming,
		MaxGroupSeries: cfg.MaxGroupSeries, Pprof: cfg.Pprof, Log: s.Log,
	})
	if err != nil {
		return err
	}
	l, err := listener.Listen(cfg.Listen)
	if err != nil {
		return fmt.Errorf("admin.listen: %w", err)
	}
	if s.adminAddr = l.Addr(); tlsConfig != nil {
		l = tls.NewListener(l, tlsConfig)
	}
	errorLog, err := zap.NewStdLogAt(s.Log, zap.DebugLevel)
	if err != nil {
		return err
	}
	web := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, ErrorLog: errorLog}
	s.onStop(func() { _ = web.Close() })
	s.serve("admin", func() error { return web.Serve(l) })
	s.Log.Info("serving usage and metrics", zap.Stringer("address", s.adminAddr), zap.Bool("tls", tlsConfig != nil))
	return nil
}
