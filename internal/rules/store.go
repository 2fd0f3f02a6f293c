package rules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// ErrNotFound means that nothing is stored under a name.
var ErrNotFound = errors.New("no stored rule or override has this name")

// Store reads and writes the entries under /quotaproxy/. Its connection must
// lead to etcd itself, since a proxy refuses puts there.
type Store struct {
	kv    pb.KVClient
	lease pb.LeaseClient
}

// NewStore returns the store of the etcd behind conn.
func NewStore(conn grpc.ClientConnInterface) *Store {
	return &Store{kv: pb.NewKVClient(conn), lease: pb.NewLeaseClient(conn)}
}

// Stored is everything under /quotaproxy/ at one revision.
type Stored struct {
	Entries  []Entry // by name, a permanent entry before a temporary one
	Invalid  []Invalid
	Revision int64
}

// Invalid is a key that proxies skip.
type Invalid struct {
	Key   string `json:"key"` // percent-encoded
	Cause string `json:"cause"`
}

func (s Stored) find(kind Kind, name string, temporary bool) (Entry, bool) {
	key := entryKey(kind, name, temporary)
	for _, e := range s.Entries {
		if e.Key() == key {
			return e, true
		}
	}
	return Entry{}, false
}

var reservedEnd = []byte(clientv3.GetPrefixRangeEnd(keyspace.ReservedPrefix))

// List reads every entry.
func (s *Store) List(ctx context.Context) (Stored, error) {
	reply, err := s.kv.Range(ctx, &pb.RangeRequest{Key: []byte(keyspace.ReservedPrefix), RangeEnd: reservedEnd},
		grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return Stored{}, fmt.Errorf("read %s: %w", keyspace.ReservedPrefix, rpctypes.Error(err))
	}
	stored := Stored{Revision: reply.GetHeader().GetRevision()}
	for _, kv := range reply.Kvs {
		if e, err := decodeEntry(string(kv.Key), kv.Value); err != nil {
			stored.Invalid = append(stored.Invalid, Invalid{Key: keyspace.Escape(kv.Key), Cause: err.Error()})
		} else {
			stored.Entries = append(stored.Entries, e)
		}
	}
	slices.SortStableFunc(stored.Entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), a.Expires.Compare(b.Expires))
	})
	return stored, nil
}

// Get returns the entries of a rule or group, the permanent ones first, or ErrNotFound.
func (s *Store) Get(ctx context.Context, name string) ([]Entry, error) {
	stored, err := s.List(ctx)
	if err != nil {
		return nil, err
	}
	entries := slices.DeleteFunc(stored.Entries, func(e Entry) bool { return e.Name != name || e.Kind == KindMode })
	if len(entries) > 0 {
		return entries, nil
	}
	for _, bad := range stored.Invalid {
		if slices.ContainsFunc(keysOf(name), func(key string) bool { return keyspace.Escape([]byte(key)) == bad.Key }) {
			return nil, fmt.Errorf("%s is malformed: %s", bad.Key, bad.Cause)
		}
	}
	return nil, fmt.Errorf("%q: %w", name, ErrNotFound)
}

// Set stores what change gives, keeps the limits stored earlier that it leaves
// out, and returns the entry as it now is.
//
// A change that selects keys makes a rule. One that has only a name and limits
// makes an override, or amends the stored rule of that name. With a ttl above
// 0 the entry is temporary, and the permanent one stays as it is beneath it.
func (s *Store) Set(ctx context.Context, change keyspace.Rule, ttl time.Duration) (Entry, error) {
	expires, err := expiry(ttl)
	if err != nil {
		return Entry{}, err
	}
	var lease int64
	// An attempt fails only if another writer succeeded, so this ends.
	for {
		stored, err := s.List(ctx)
		if err != nil {
			return Entry{}, err
		}
		e, err := stored.amend(change, expires)
		if err != nil {
			return Entry{}, err
		}
		value, err := e.Value()
		if err != nil {
			return Entry{}, fmt.Errorf("%q: %w", change.Name, err)
		}
		if lease == 0 {
			if lease, err = s.grant(ctx, ttl); err != nil {
				return Entry{}, err
			}
		}
		txn := &pb.TxnRequest{Success: []*pb.RequestOp{putOp(e.Key(), value, lease)}}
		if e.Kind == KindRule {
			// amend has folded it into the rule, whose limits it would hide.
			txn.Success = append(txn.Success, deleteOp(entryKey(KindOverride, e.Name, e.Temporary())))
		}
		for _, key := range keysOf(e.Name) {
			txn.Compare = append(txn.Compare, &pb.Compare{Key: []byte(key), Target: pb.Compare_MOD, Result: pb.Compare_LESS,
				TargetUnion: &pb.Compare_ModRevision{ModRevision: stored.Revision + 1}})
		}
		if reply, err := s.commit(ctx, txn); err != nil || reply.Succeeded {
			return e, err
		}
	}
}

// amend works out the entry that Set writes.
func (s Stored) amend(change keyspace.Rule, expires time.Time) (Entry, error) {
	temporary := !expires.IsZero()
	selects := len(change.Prefixes)+len(change.Ranges) > 0 || change.Kubernetes != nil
	switch {
	case selects:
	case len(change.Except)+len(change.Overrides) > 0:
		return Entry{}, fmt.Errorf("%q: except and overrides belong to a rule: give its prefixes too", change.Name)
	case change.Settings == keyspace.Settings{}:
		return Entry{}, fmt.Errorf("%q: nothing to set: give a limit, a mode or prefixes", change.Name)
	}
	if override, ok := s.find(KindOverride, change.Name, temporary); ok {
		change.Settings = change.Over(override.Settings)
	}
	old, isRule := s.find(KindRule, change.Name, temporary)
	if !selects && !isRule {
		return Entry{KindOverride, change, expires}, nil
	}
	if !isRule {
		old, isRule = s.find(KindRule, change.Name, false)
	}
	if isRule {
		settings := change.Over(old.Settings)
		if !selects {
			change = old.Rule
		}
		if change.Settings = settings; change.Overrides == nil {
			change.Overrides = old.Overrides
		}
	}
	return Entry{KindRule, change, expires}, nil
}

// Delete removes all that is stored under a name, temporary and malformed
// entries too, or returns ErrNotFound.
func (s *Store) Delete(ctx context.Context, name string) error {
	return s.deleteKeys(ctx, name, keysOf(name))
}

// DeleteTemporary ends a temporary entry early, or returns ErrNotFound.
func (s *Store) DeleteTemporary(ctx context.Context, name string) error {
	return s.deleteKeys(ctx, name, []string{entryKey(KindRule, name, true), entryKey(KindOverride, name, true)})
}

func (s *Store) deleteKeys(ctx context.Context, name string, keys []string) error {
	txn := &pb.TxnRequest{}
	for _, key := range keys {
		txn.Success = append(txn.Success, deleteOp(key))
	}
	reply, err := s.commit(ctx, txn)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(reply.Responses, func(r *pb.ResponseOp) bool { return r.GetResponseDeleteRange().GetDeleted() > 0 }) {
		return fmt.Errorf("%q: %w", name, ErrNotFound)
	}
	return nil
}

// SetMode puts every group in warn mode, for ttl if that is above 0, or takes that back.
func (s *Store) SetMode(ctx context.Context, allWarn bool, ttl time.Duration) error {
	if !allWarn {
		if ttl != 0 {
			return errors.New("only warn mode can expire")
		}
		_, err := s.commit(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{
			deleteOp(entryKey(KindMode, "", false)), deleteOp(entryKey(KindMode, "", true))}})
		return err
	}
	expires, err := expiry(ttl)
	if err != nil {
		return err
	}
	e := Entry{Kind: KindMode, Expires: expires}
	value, err := e.Value()
	if err != nil {
		return err
	}
	lease, err := s.grant(ctx, ttl)
	if err != nil {
		return err
	}
	_, err = s.commit(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{putOp(e.Key(), value, lease)}})
	return err
}

func expiry(ttl time.Duration) (time.Time, error) {
	switch {
	case ttl < 0:
		return time.Time{}, fmt.Errorf("the time to expiry, %s, is negative", ttl)
	case ttl == 0:
		return time.Time{}, nil
	}
	return time.Now().Add(ttl).UTC().Truncate(time.Second), nil
}

// grant returns a lease for ttl, rounded up to seconds, or no lease for 0.
func (s *Store) grant(ctx context.Context, ttl time.Duration) (int64, error) {
	if ttl == 0 {
		return 0, nil
	}
	reply, err := s.lease.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: int64(math.Ceil(ttl.Seconds()))})
	if err != nil {
		return 0, fmt.Errorf("grant a lease of %s: %w", ttl, rpctypes.Error(err))
	}
	return reply.ID, nil
}

func (s *Store) commit(ctx context.Context, txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	reply, err := s.kv.Txn(ctx, txn)
	if err != nil {
		return nil, fmt.Errorf("write under %s: %w", keyspace.ReservedPrefix, rpctypes.Error(err))
	}
	return reply, nil
}

// keysOf lists every key that can hold an entry of this name.
func keysOf(name string) []string {
	return []string{
		entryKey(KindRule, name, false), entryKey(KindOverride, name, false),
		entryKey(KindRule, name, true), entryKey(KindOverride, name, true),
	}
}

func putOp(key string, value []byte, lease int64) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: value, Lease: lease}}}
}

func deleteOp(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key)}}}
}
