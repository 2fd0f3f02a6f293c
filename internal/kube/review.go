package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// wholeObject lists the subresources whose review carries the object that gets
// stored. The others (scale, eviction, binding, token) carry a request instead.
var wholeObject = map[string]bool{"": true, "status": true, "ephemeralcontainers": true, "resize": true, "approval": true}

// review judges one request. An error means that the request is malformed.
//
// The proxy enforces without the webhook, so it denies only what is sure to be
// refused. It estimates sizes from below, and never denies an update that does not
// grow, or one of a terminating object.
func (h *webhook) review(ctx context.Context, request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	response := &admissionv1.AdmissionResponse{UID: request.UID, Allowed: true}
	creating := request.Operation == admissionv1.Create
	if !creating && request.Operation != admissionv1.Update || !wholeObject[request.SubResource] {
		return response, nil
	}
	var object struct {
		Metadata struct {
			Name              string  `json:"name"`
			GenerateName      string  `json:"generateName"`
			DeletionTimestamp *string `json:"deletionTimestamp"`
		} `json:"metadata"`
	}
	if err := json.Unmarshal(request.Object.Raw, &object); err != nil {
		return nil, fmt.Errorf("request.object: %w", err)
	}
	prefix, ok := storagePrefix(h.enforcer.Policy().Rules, h.rule)
	if !ok {
		return response, nil
	}
	resource := metav1.GroupResource{Group: request.Resource.Group, Resource: request.Resource.Resource}
	// The API server generates names before it asks us. If not, stand in for the random suffix.
	name := cmp.Or(object.Metadata.Name, request.Name, object.Metadata.GenerateName+"?????")
	at, ok := locate(prefix, resource, request.Namespace, name, func(key []byte) bool {
		_, exists, _ := h.enforcer.Explain(key)
		return exists
	})
	if !ok {
		return response, nil
	}
	w := write{at: at, creating: creating, terminating: object.Metadata.DeletionTimestamp != nil}
	if err := w.measure(request, resource); err != nil {
		return nil, err
	}

	v := h.judge(ctx, w)
	if v.refusal != nil {
		// Refusing made the ledger catch up, which may show another version of the object.
		if entry, _, _ := h.enforcer.Explain(at.key); entry != v.entry {
			v = h.judge(ctx, w)
		}
	}
	if v.refusal == nil {
		response.Warnings = v.warnings
		return response, nil
	}
	// The write will never reach the proxy, so it is counted here.
	if request.DryRun == nil || !*request.DryRun {
		h.enforcer.Delivered(v.refusal)
	}
	response.Allowed = false
	response.Result = &metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: v.refusal.Error(),
	}
	return response, nil
}

// write is the put that a review foretells.
type write struct {
	at                    location
	creating, terminating bool
	size                  int64 // a lower bound, key included
	change                int64 // from the review's old object to its new one
}

func (w *write) measure(request *admissionv1.AdmissionRequest, resource metav1.GroupResource) error {
	size, err := leastStoredSize(request.Object.Raw, resource, w.at.custom)
	if err != nil {
		return fmt.Errorf("request.object: %w", err)
	}
	w.size = size + int64(len(w.at.key))
	w.change = w.size
	if w.creating || len(request.OldObject.Raw) == 0 {
		return nil
	}
	old, err := leastStoredSize(request.OldObject.Raw, resource, w.at.custom)
	if err != nil {
		return fmt.Errorf("request.oldObject: %w", err)
	}
	w.change = size - old
	return nil
}

type verdict struct {
	entry    accounting.Entry // the version of the key that it rests on
	refusal  *enforce.Refusal
	warnings []string
}

func (h *webhook) judge(ctx context.Context, w write) verdict {
	entry, exists, groups := h.enforcer.Explain(w.at.key)
	v := verdict{entry: entry}
	var growth accounting.Usage
	switch {
	case w.creating == exists:
		// A duplicate must hear "already exists", and an update of a key that the
		// ledger lacks would be mistaken for a create.
	case w.terminating:
		// This update may be the one that removes the last finalizer: a delete.
	default:
		// A custom resource may be stored in a version more compact than the review's.
		// An update that shrinks it would then look like growth, but for its change.
		growth.Bytes = max(0, min(w.size-entry.Size, w.change))
		if w.creating {
			growth.Keys = 1
		}
		// An update that adds to the object is no shrink, so the brake may refuse it.
		if !growth.Positive() && w.change <= 0 {
			break
		}
		// A review does not say whether the value will be encrypted. Assume that it
		// will, which opens more of the reserve.
		groups, v.refusal = h.enforcer.Preview(ctx, w.at.key, entry.Size+growth.Bytes, keyspace.Value{Encrypted: true})
	}
	for _, group := range groups {
		if text := warning(group, growth); text != "" {
			v.warnings = append(v.warnings, text)
		}
	}
	return v
}

// warning describes a group that is at warn_at, or that growth takes there.
func warning(group enforce.GroupReport, growth accounting.Usage) string {
	limits := group.Limits
	near := func(used, limit int64) bool {
		return limit != keyspace.NoLimit && float64(used) >= limits.WarnAt*float64(limit)
	}
	var parts []string
	adds := ""
	if near(group.Bytes+growth.Bytes, limits.MaxBytes) {
		parts = append(parts, keyspace.FormatSize(group.Bytes)+" of "+keyspace.FormatSize(limits.MaxBytes))
		if !near(group.Bytes, limits.MaxBytes) {
			adds = ", and this write adds about " + keyspace.FormatSize(growth.Bytes)
		}
	}
	if near(group.Keys+growth.Keys, limits.MaxKeys) {
		parts = append(parts, fmt.Sprintf("%d of %d keys", group.Keys, limits.MaxKeys))
	}
	if len(parts) == 0 {
		return ""
	}
	outlook := "writes past the limit are refused"
	if limits.Mode == keyspace.Warn {
		outlook = "the limit is not enforced"
	}
	return fmt.Sprintf("quotaproxy: %s uses %s in etcd%s; %s", group.Name, strings.Join(parts, " and "), adds, outlook)
}
