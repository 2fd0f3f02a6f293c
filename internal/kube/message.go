package kube

import (
	"crypto/sha256"
	"fmt"
	"math"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// namedObjects is how many objects an Event names.
const namedObjects = 3

// reason is a kind of Event.
type reason struct {
	name   string
	period time.Duration // a subject gets one Event in each
}

var (
	// kube-apiserver keeps an Event for an hour, so a namespace that stays near its limit keeps one.
	nearLimit     = reason{"EtcdQuotaNearLimit", time.Hour}
	quotaExceeded = reason{"EtcdQuotaExceeded", 10 * time.Minute}
	heldBack      = reason{"EtcdNearlyFull", 10 * time.Minute}
)

func newEvent(s subject, message string, now time.Time) *corev1.Event {
	series := sha256.Sum256([]byte(s.reason.name + " " + s.group))
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: s.namespace, Name: fmt.Sprintf("%s%x.%d", keyspace.OwnEventPrefix, series[:6], now.Truncate(s.reason.period).Unix()),
		},
		// The API server keeps an Event in the namespace of its object, so the Namespace is given its own.
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Name: s.namespace, Namespace: s.namespace},
		Type:           corev1.EventTypeWarning, Reason: s.reason.name, Message: message,
		Source: corev1.EventSource{Component: fieldManager}, ReportingController: fieldManager,
		FirstTimestamp: metav1.NewTime(now), LastTimestamp: metav1.NewTime(now), Count: 1,
	}
}

// describe gives the figures of s's group, and the objects that its namespace has
// there. stands is false if the trouble has passed meanwhile.
func describe(e *enforce.Enforcer, roots []string, s subject, refusal *enforce.Refusal) (message string, stands bool) {
	group, _, _ := e.Group(s.group)
	switch {
	case refusal != nil:
		message = refusal.WithoutLargest()
	case s.reason == heldBack:
		message = fmt.Sprintf("quotaproxy: etcd is nearly full, so writes of %s are slowed down: it holds %s of live data and %s of history",
			keyspace.Shorten(group.Name), keyspace.FormatSize(group.Bytes), keyspace.FormatSize(group.HistoryBytes))
	default:
		if message = warning(group, accounting.Usage{}); message == "" {
			return "", false
		}
	}
	rewriting := refusal != nil && refusal.Setting == "max_write_rate" || s.reason == heldBack && group.HistoryBytes > group.Bytes
	if objects := mostRewritten(e, roots, s); rewriting && len(objects) > 0 {
		return message + ". Most rewritten in this namespace: " + strings.Join(objects, ", "), true
	}
	if objects := largest(e, roots, s); len(objects) > 0 {
		message += ". Largest in this namespace: " + strings.Join(objects, ", ")
	}
	return message, true
}

func largest(e *enforce.Enforcer, roots []string, s subject) (objects []string) {
	for _, k := range e.LargestIn(s.group, roots, s.namespace, namedObjects) {
		objects = append(objects, fmt.Sprintf("%s (%s)", kubectlName(objectAt(roots, string(k.Key))), keyspace.FormatSize(k.Size)))
	}
	return objects
}

func mostRewritten(e *enforce.Enforcer, roots []string, s subject) (objects []string) {
	for _, k := range e.Hottest(s.group, math.MaxInt) {
		// The group may be a team's, or hold every namespace.
		if object, name := objectAt(roots, string(k.Key)); string(object.Namespace) == s.namespace && len(objects) < namedObjects {
			objects = append(objects, fmt.Sprintf("%s (%s in %d writes)", kubectlName(object, name), keyspace.FormatSize(int64(k.Bytes)), k.Writes))
		}
	}
	return objects
}

// kubectlName spells an object as an argument of kubectl: configmaps/big, widgets.example.com/big.
func kubectlName(object keyspace.Object, name string) string {
	resource := string(object.Resource)
	if group, plural, custom := strings.Cut(resource, "/"); custom {
		resource = plural + "." + group
	}
	for builtIn, spelling := range spellings {
		if spelling == string(object.Resource) {
			resource = builtIn.Resource
		}
	}
	return keyspace.Shorten(keyspace.Escape([]byte(resource + "/" + name)))
}
