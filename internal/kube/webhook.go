package kube

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/proxy/listener"
)

const (
	// A review holds two versions of an object of up to 3 MiB, and JSON inflates them.
	maxReviewBytes = 16 << 20
	// The webhook shares its process with the proxy, so reviews in flight are bounded too.
	maxBytesInReview = 4 * maxReviewBytes
	reviewTimeout    = 10 * time.Second
	shutdownTimeout  = time.Second
)

// webhook serves validating admission reviews.
type webhook struct {
	rule     string
	enforcer *enforce.Enforcer
	reviews  *prometheus.CounterVec
}

func (h *webhook) listen(cfg config.Webhook, log *zap.Logger) (stop func(), err error) {
	tlsConfig, err := listener.TLS(config.ServerTLS{CertFile: cfg.CertFile, KeyFile: cfg.KeyFile}, log)
	if err != nil {
		return nil, err
	}
	l, err := listener.Listen(cfg.Listen)
	if err != nil {
		return nil, err
	}
	if tlsConfig != nil {
		l = tls.NewListener(l, tlsConfig)
	}
	errorLog, _ := zap.NewStdLogAt(log, zap.DebugLevel) // fails only for an unknown level
	server := &http.Server{
		Handler:      h.handler(),
		ReadTimeout:  reviewTimeout,
		WriteTimeout: 2 * reviewTimeout,
		IdleTimeout:  2 * time.Minute,
		ErrorLog:     errorLog,
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the admission webhook stopped", zap.Error(err))
		}
	}()
	log.Info("serving the admission webhook", zap.Stringer("address", l.Addr()))
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			_ = server.Close()
		}
		<-done
	}, nil
}

func (h *webhook) handler() http.Handler {
	room := semaphore.NewWeighted(maxBytesInReview)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /validate", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), reviewTimeout)
		defer cancel()
		size := r.ContentLength
		if size < 0 {
			size = maxReviewBytes
		}
		if size > maxReviewBytes {
			h.invalid(w, &http.MaxBytesError{Limit: maxReviewBytes})
			return
		}
		if room.Acquire(ctx, size) != nil {
			http.Error(w, "quotaproxy: too many admission reviews at once", http.StatusTooManyRequests)
			return
		}
		defer room.Release(size)
		h.validate(ctx, w, http.MaxBytesReader(w, r.Body, size))
	})
	return mux
}

func (h *webhook) validate(ctx context.Context, w http.ResponseWriter, body io.Reader) {
	review, err := readReview(body)
	if err == nil {
		review.Response, err = h.review(ctx, review.Request)
	}
	if err != nil {
		h.invalid(w, err)
		return
	}
	result := "allowed"
	if !review.Response.Allowed {
		result = "denied"
	} else if len(review.Response.Warnings) > 0 {
		result = "warned"
	}
	h.reviews.WithLabelValues(result).Inc()
	review.Request = nil
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // fails only if the API server has hung up
}

func readReview(body io.Reader) (*admissionv1.AdmissionReview, error) {
	text, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	var review admissionv1.AdmissionReview
	if err := json.Unmarshal(text, &review); err != nil {
		return nil, err
	}
	if review.GroupVersionKind() != admissionv1.SchemeGroupVersion.WithKind("AdmissionReview") {
		return nil, errors.New("want kind AdmissionReview of admission.k8s.io/v1")
	}
	if review.Request == nil || review.Request.UID == "" {
		return nil, errors.New("request.uid is missing")
	}
	return &review, nil
}

func (h *webhook) invalid(w http.ResponseWriter, err error) {
	h.reviews.WithLabelValues("invalid").Inc()
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		http.Error(w, fmt.Sprintf("quotaproxy: an admission review may take %d bytes", tooLarge.Limit), http.StatusRequestEntityTooLarge)
		return
	}
	http.Error(w, "quotaproxy: bad admission review: "+err.Error(), http.StatusBadRequest)
}
