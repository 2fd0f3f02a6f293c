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
	size, err := leastStoredSize(request.Object.Raw, resource, at.custom)
	if err != nil {
		return nil, fmt.Errorf("request.object: %w", err)
	}
	size += int64(len(at.key))

	entry, exists, groups := h.enforcer.Explain(at.key)
	var growth accounting.Usage
	switch {
	case creating == exists:
		// A duplicate must hear "already exists", and an update of a key that the
		// ledger lacks would be mistaken for a create.
	case object.Metadata.DeletionTimestamp != nil:
		// This update may be the one that removes the last finalizer: a delete.
	default:
		growth.Bytes = max(0, size-entry.Size)
		if creating {
			growth.Keys = 1
		}
		// A review does not say whether the value will be encrypted. Assume that it
		// will, which opens more of the reserve.
		var refusal *enforce.Refusal
		if groups, refusal = h.enforcer.Preview(ctx, at.key, size, keyspace.Value{Encrypted: true}); refusal != nil {
			response.Allowed = false
			response.Result = &metav1.Status{
				Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: refusal.Error(),
			}
			return response, nil
		}
	}
	for _, group := range groups {
		if text := warning(group, growth); text != "" {
			response.Warnings = append(response.Warnings, text)
		}
	}
	return response, nil
}

// warning describes a group that is at warn_at, or that growth takes there.
func warning(group enforce.GroupReport, growth accounting.Usage) string {
	limits := group.Limits
	near := func(used, limit int64) bool {
		return limit != keyspace.NoLimit && float64(used) >= limits.WarnAt*float64(limit)
	}
	var parts []string
	if near(group.Bytes+growth.Bytes, limits.MaxBytes) {
		text := keyspace.FormatSize(group.Bytes) + " of " + keyspace.FormatSize(limits.MaxBytes)
		if !near(group.Bytes, limits.MaxBytes) {
			text += " (this write adds about " + keyspace.FormatSize(growth.Bytes) + ")"
		}
		parts = append(parts, text)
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
	return fmt.Sprintf("quotaproxy: %s uses %s in etcd; %s", group.Name, strings.Join(parts, " and "), outlook)
}
