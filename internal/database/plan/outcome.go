package plan

import "github.com/quotaproxy/quotaproxy/internal/keyspace"

// outcome says how etcd stands when no step is left to take.
func (p *Planner) outcome(e Etcd, g Goal) Step {
	voters := Etcd{Members: e.Voters()}
	if m, found := find(voters.Members, func(m Member) bool { return e.NoSpace && m.Healthy() && !p.hasRoom(m, g) }); found {
		return crowded(e, g, m, "leaves no room, so the NOSPACE alarm stays")
	}
	if m, found := find(e.Members, func(m Member) bool { return m.Learner && m.Healthy() && !p.hasRoom(m, g) }); found {
		return Because(LearnerFull, m, "learner %s has a file of %s, with a quota of %s, and can raise NOSPACE for all; etcd lets no client defragment a learner, "+
			"so promote it, or stop it and run etcdutl defrag on its data, or run: etcdctl member remove %x",
			m.Printable(), keyspace.FormatSize(m.Size), keyspace.FormatSize(m.Quota), m.ID)
	}
	if m, found := find(e.Members, func(m Member) bool { return e.NoSpace && !p.hasRoom(m, g) }); found {
		return p.unhealthy(e, m, "the NOSPACE alarm stays until its file is seen to have room, or it is removed")
	}
	if m, found := fullest(voters, g.TightAt); found {
		return crowded(e, g, m, "keeps etcd tight")
	}
	if m, found := fullest(voters, nearly*g.TightAt); found && !g.Once {
		s := crowded(e, g, m, "keeps etcd nearly tight")
		s.Blocked = false
		return s
	}
	return Because(HasRoom, Member{}, "etcd has room")
}

// crowded blames what may not be dropped for the effect on m.
func crowded(e Etcd, g Goal, m Member, effect string) Step {
	inUse, quota := keyspace.FormatSize(m.InUse), keyspace.FormatSize(m.Quota)
	// A command that keeps nothing has only the writes since it began as history.
	if g.Keep != "" && e.hasHistory() {
		return Because(KeepingHistory, m, "live data, with the history that %s spares, %s: %s has %s of %s in use; keep less, or delete keys",
			g.Keep, effect, m.Printable(), inUse, quota)
	}
	return Because(LiveData, m, "live data alone %s: %s has %s of %s in use; delete keys, which etcd allows under NOSPACE, or raise --quota-backend-bytes",
		effect, m.Printable(), inUse, quota)
}

// unhealthy excuses a member that is being defragmented, or has just been.
func (p *Planner) unhealthy(e Etcd, m Member, effect string) Step {
	if m.ID == p.paused.member && e.Ended.Sub(p.paused.at) < catchUpTime {
		return Because(MemberBusy, m, "member %s is being defragmented, or has yet to catch up since", m.Printable())
	}
	return Because(Unhealthy, m, "member %s is not healthy (%s); %s", m.Printable(), keyspace.Escape([]byte(m.Problem)), effect)
}
