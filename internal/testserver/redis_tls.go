package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"strconv"
	"testing"
	"time"
)

// TLSServer is a Redis that also speaks TLS, on a port of its own.
type TLSServer struct {
	*RedisServer
	// TLSAddr is the host:port that speaks TLS.
	TLSAddr string
	// TLSConfig trusts the server's certificate.
	TLSConfig *tls.Config
	// CertFile is that certificate, self-signed, as a PEM file.
	CertFile string
}

// RedisTLS starts a server with a fresh certificate for 127.0.0.1.
func RedisTLS(t testing.TB, extraArgs ...string) *TLSServer {
	t.Helper()
	cert, key := selfSigned(t)
	s := &TLSServer{TLSConfig: &tls.Config{RootCAs: x509.NewCertPool()}}
	s.TLSConfig.RootCAs.AppendCertsFromPEM(cert)
	s.RedisServer = startRedis(t, func(p *Process) []string {
		s.TLSAddr, s.CertFile = loopback(p.Ports[1]), p.writeFile("cert.pem", cert)
		return append([]string{
			"--tls-port", strconv.Itoa(p.Ports[1]), "--tls-auth-clients", "no",
			"--tls-cert-file", s.CertFile, "--tls-key-file", p.writeFile("key.pem", key),
		}, extraArgs...)
	})
	return s
}

func selfSigned(t testing.TB) (certPEM, keyPEM []byte) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "testserver"},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		DNSNames:    []string{"localhost"},
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	must(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}
