package activity

import "go.uber.org/zap"

// OfCluster records which etcd the figures are of. If they were of another, as
// when its address has been given to a new one, it forgets them and reports true.
func (r *Recorder) OfCluster(id uint64) (forgot bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if forgot = r.week.Cluster != 0 && r.week.Cluster != id; forgot {
		r.week, r.groups, r.hot, r.totals, r.rounded = week{}, map[string]*group{}, hotKeys{}, Totals{}, false
		r.writers, r.grantees = writers{}, writers{}
		r.say(zap.WarnLevel, "etcd is another cluster than before, so the week's figures start anew")
	}
	r.week.Cluster = id
	return forgot
}
