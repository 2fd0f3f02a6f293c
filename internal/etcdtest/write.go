package etcdtest

import (
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Put makes key exactly size bytes.
func Put(key string, size int, options ...clientv3.OpOption) clientv3.Op {
	return clientv3.OpPut(key, strings.Repeat("x", size-len(key)), options...)
}

// IsRefusal reports whether err has the refusal's code and opening words.
func IsRefusal(err error) bool {
	s := status.Convert(err)
	return s.Code() == codes.ResourceExhausted && strings.HasPrefix(s.Message(), "quotaproxy: quota exceeded")
}
