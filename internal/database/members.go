package database

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// list starts to read the list of members, if that is due.
func (s *Sampler) list(now time.Time) {
	if age := now.Sub(s.listAsked); s.listing || age < relistInterval || s.listGood && age < listInterval {
		return
	}
	s.listing, s.listAsked = true, now
	s.start(func(ctx context.Context) func() {
		listed, err := pb.NewClusterClient(s.cluster.Own()).MemberList(ctx, &pb.MemberListRequest{})
		return func() {
			// A member that has not started will soon have URLs, and a file.
			s.listing, s.listGood = false, err == nil && !slices.ContainsFunc(listed.Members, notStarted)
			if err == nil {
				s.listed = listed
				maps.DeleteFunc(s.readings, func(id uint64, _ reading) bool { return !s.isListed(id) })
			}
		}
	})
}

func notStarted(m *pb.Member) bool { return len(m.ClientURLs) == 0 }

func (s *Sampler) isListed(id uint64) bool {
	return slices.ContainsFunc(s.listed.GetMembers(), func(m *pb.Member) bool { return m.ID == id })
}

// endpoints returns the configured endpoints, and the URLs of the members that
// none of them leads to.
func (s *Sampler) endpoints(began time.Time) []string {
	endpoints := s.cluster.Endpoints()
	var covered []uint64
	unknown := 0 // endpoints whose first answer may yet come in this sample
	for _, endpoint := range endpoints {
		switch p := s.probes[endpoint]; {
		case p == nil || p.member == 0 && p.busy && !p.asked.Before(began) && p.err == nil:
			unknown++
		case p.member != 0:
			covered = append(covered, p.member)
		}
	}
	for _, m := range s.listed.GetMembers() {
		if unknown == 0 && !slices.Contains(covered, m.ID) {
			endpoints = append(endpoints, m.ClientURLs...)
		}
	}
	return endpoints
}

// keepProbes leaves a probe for each of endpoints, and no other.
func (s *Sampler) keepProbes(endpoints []string) {
	for endpoint, p := range s.probes {
		if slices.Contains(endpoints, endpoint) {
			continue
		}
		if delete(s.probes, endpoint); p.Direct != nil {
			p.Close() // this ends a call under way, which hangUp would race with
		}
	}
	for _, endpoint := range endpoints {
		if s.probes[endpoint] == nil {
			s.probes[endpoint] = &probe{contact: contact{endpoint: endpoint}}
		}
	}
}

// members returns the listed members or, with no list, those that have answered.
func (s *Sampler) members() []*pb.Member {
	members := slices.Clone(s.listed.GetMembers())
	if s.listed == nil {
		for id := range s.readings {
			members = append(members, &pb.Member{ID: id})
		}
	}
	slices.SortFunc(members, func(a, b *pb.Member) int { return cmp.Compare(nameOf(a), nameOf(b)) })
	return members
}
