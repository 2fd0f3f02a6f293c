package config

import (
	"cmp"
	"math"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// validate checks what decoding cannot, and puts choices in lower case.
func (c *Config) validate() error {
	return cmp.Or(
		c.checkClientListen(),
		checkURLs("advertise_urls", c.AdvertiseURLs),
		c.TLS.validate("tls"),
		checkPositive("replicas", cmp.Or(c.Replicas, 1)),
		choose("when_stale", &c.WhenStale, "estimate", "allow", "reject"),
		c.Limits.validate(),
		checkListen("admin.listen", c.Admin.Listen),
		c.checkDistinctListeners(),
		c.Admin.TLS.validate("admin.tls"),
		choose("log.level", &c.Log.Level, "debug", "info", "warn", "error"),
		choose("log.format", &c.Log.Format, "json", "console"),
		c.Etcd.validate(),
		c.validateForward(),
		c.Database.validate(),
		c.validateReclaim(),
		validateRules(c.Quotas, func(i int) string { return item("quotas", i) }),
		c.validateAPIServer(),
	)
}

// choose checks that *value is one of choices, in any letter case.
func choose(path string, value *string, choices ...string) error {
	clean := strings.ToLower(strings.TrimSpace(*value))
	if !slices.Contains(choices, clean) {
		choices = slices.DeleteFunc(choices, func(s string) bool { return s == "" })
		last := len(choices) - 1
		return problemf(path, "%q is not %s or %s", *value, strings.Join(choices[:last], ", "), choices[last])
	}
	*value = clean
	return nil
}

func checkPositive(path string, n int) error {
	if n < 1 || n > math.MaxInt32 {
		return problemf(path, "must be from 1 to %d", math.MaxInt32)
	}
	return nil
}

func isHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	_, badPort := strconv.ParseUint(port, 10, 16)
	return err == nil && badPort == nil && !strings.ContainsAny(host, "/ ")
}

func checkListen(path, address string) error {
	if socket, ok := strings.CutPrefix(address, "unix://"); ok && socket != "" || isHostPort(address) {
		return nil
	}
	return problemf(path, "%q is not an address to listen on: write host:port or unix://PATH", address)
}

func (c *Config) checkClientListen() error {
	if c.WatchOnly() || checkListen("listen", c.Listen) == nil {
		return nil
	}
	return problemf("listen", "%q is not an address to listen on: write host:port or unix://PATH, or off to only watch", c.Listen)
}

func (c *Config) checkDistinctListeners() error {
	if c.Admin.Listen == c.Listen && !strings.HasSuffix(c.Listen, ":0") {
		return problemf("admin.listen", "%q is also the address in listen", c.Listen)
	}
	return nil
}

func checkURLs(path string, urls []string) error {
	for i, text := range urls {
		if strings.Contains(text, "@") && !strings.HasPrefix(text, "unix") {
			return problemf(item(path, i), "%v", errUserInURL)
		}
		if !isURL(text) && !isHostPort(text) {
			return problemf(item(path, i), "%q is not a URL like http://127.0.0.1:2379, https://etcd:2379 or unix://PATH", text)
		}
	}
	return nil
}

func isURL(text string) bool {
	switch scheme, rest, _ := strings.Cut(text, ":"); scheme {
	case "unix", "unixs":
		return strings.Trim(rest, "/") != ""
	case "http", "https":
		u, err := url.Parse(text)
		return err == nil && u.Hostname() != "" && (u.Port() == "" || isHostPort(u.Host))
	}
	return false
}

func checkPair(path, certFile, keyFile string) error {
	switch {
	case certFile != "" && keyFile == "":
		return problemf(path+".cert_file", "needs key_file beside it")
	case certFile == "" && keyFile != "":
		return problemf(path+".key_file", "needs cert_file beside it")
	}
	return nil
}

func (t ServerTLS) validate(path string) error {
	if t.ClientCAFile != "" && t.CertFile == "" {
		return problemf(path+".client_ca_file", "needs cert_file and key_file: clients show certificates only over TLS")
	}
	return checkPair(path, t.CertFile, t.KeyFile)
}

func (l Limits) validate() error {
	if l.MaxRequestBytes < 1 || l.MaxRequestBytes > math.MaxInt32 {
		return problemf("limits.max_request_bytes", "must be above 0 and below 2GiB")
	}
	if l.MaxReplyMemory < 1<<20 {
		return problemf("limits.max_reply_memory", "must be at least 1MiB")
	}
	return cmp.Or(
		checkPositive("limits.max_connections", l.MaxConnections),
		checkPositive("limits.max_streams", l.MaxStreams),
		checkPositive("limits.max_calls", l.MaxCalls),
		checkPositive("limits.max_txn_depth", l.MaxTxnDepth),
	)
}

func (e *Etcd) validate() error {
	switch {
	case len(e.Endpoints) == 0:
		return problemf("etcd.endpoints", "needs at least one endpoint")
	case e.Username != "" && e.PasswordFile == "":
		return problemf("etcd.username", "needs password_file beside it")
	case e.Username == "" && e.PasswordFile != "":
		return problemf("etcd.password_file", "needs username beside it")
	}
	for i, text := range e.Endpoints {
		if _, err := ParseEndpoint(text); err != nil {
			return problemf(item("etcd.endpoints", i), "%v", err)
		}
	}
	return cmp.Or(
		checkPair("etcd.tls", e.TLS.CertFile, e.TLS.KeyFile),
		checkPair("etcd.forward", e.Forward.CertFile, e.Forward.KeyFile),
	)
}

const identityChoice = `must be set when etcd.tls has a certificate, because etcd gives that certificate's rights to any call that has no token. Choose who clients are to etcd:
  none    they bring their own tokens, and the proxy's certificate is not lent
  shared  every client with a verified certificate acts as the proxy (needs tls.client_ca_file)
  client  each acts as the CN of its own certificate (needs tls.client_ca_file and etcd.forward.certs_dir)`

func (c *Config) validateForward() error {
	const path = "etcd.forward.identity"
	f := &c.Etcd.Forward
	if err := choose(path, &f.Identity, "", "none", "shared", "client"); err != nil {
		return err
	}
	switch lends := f.Identity == "shared" || f.Identity == "client"; {
	case c.WatchOnly(): // nothing is forwarded
	case f.Identity == "" && c.Etcd.TLS.CertFile != "":
		return problemf(path, identityChoice)
	case lends && c.TLS.ClientCAFile == "":
		return problemf(path, "%q needs tls.client_ca_file: without verified client certificates anyone could borrow an identity", f.Identity)
	case f.Identity == "shared" && c.Etcd.TLS.CertFile == "":
		return problemf(path, `"shared" needs etcd.tls.cert_file, the certificate that clients share`)
	case f.Identity == "client" && f.CertsDir == "":
		return problemf(path, `"client" needs etcd.forward.certs_dir, with a CN.crt and CN.key for each client`)
	case f.Identity != "client" && f.CertsDir != "":
		return problemf("etcd.forward.certs_dir", `is used only with identity "client"`)
	case lends && f.CertFile != "":
		return problemf("etcd.forward.cert_file", `is used only with identity "none"`)
	}
	return nil
}
