package keyspace

import "bytes"

// A plain rule such as "/{cluster}/" may cover Kubernetes clusters whose roots no
// rule declares, and their pods must be deletable too. A root can be any text, so
// such an object is recognised by its value, and its kind is read from the end of
// its key. The key alone would not do: many programs have keys like "/registry/"
// or "jobs/2026/1" under their prefix.
//
// A client of etcd can forge both, and no test could tell it from a hosted
// cluster. So an undeclared object gains only what is bounded: see Limits.Class,
// Limits.RateClass, and the judge's ceiling for a mark.

// IsObject reports whether a value begins as one that kube-apiserver stores.
func IsObject(value []byte) bool {
	for _, start := range [...]string{protobufMagic, encryptedMagic, cborMagic, `{"apiVersion":"`} {
		if bytes.HasPrefix(value, []byte(start)) {
			return true
		}
	}
	return false
}

// KindIn returns the kind of key in the group m. declared is its KindOf.
func KindIn(m *Match, key []byte, declared Kind) Kind {
	if m.Object.Resource != nil {
		return m.Object.Kind()
	}
	if declared != (Kind{}) {
		return declared
	}
	kind := otherKind
	// RESOURCE/NAME, then RESOURCE/NAMESPACE/NAME, which wins, and then the same
	// with a resource of two segments.
	start := bytes.LastIndexByte(key, '/')
	for n := 0; n < 3 && start > 0; n++ {
		start = bytes.LastIndexByte(key[:start], '/')
		if o, _ := ParseObject(key[start+1:]); (n == 0 || o.Namespace != nil) && o.Kind() != otherKind {
			kind = o.Kind()
		}
	}
	kind.undeclared = true
	return kind
}

// Holds reports whether a key of this kind holds a Kubernetes object in value.
func (k Kind) Holds(value Value) bool {
	return k != Kind{} && (!k.undeclared || value.Object || value.Terminating)
}
