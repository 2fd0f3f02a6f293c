package server

import "github.com/quotaproxy/quotaproxy/internal/kube"

func (s *Server) startKube() error {
	if s.Config.APIServer == nil {
		// A checkpoint may hold labels and limits from a time when apiserver was configured.
		s.enforcer.SetCluster(nil, nil)
		return nil
	}
	stop, err := kube.Start(kube.Options{Config: *s.Config.APIServer, Enforcer: s.enforcer, Log: s.Log, Registerer: s.registry})
	if err == nil {
		s.onStop(stop)
	}
	return err
}
