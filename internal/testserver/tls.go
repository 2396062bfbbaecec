package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"
)

// certificateFiles are paths of PEM files. The server's holds both its certificate and its key.
type certificateFiles struct{ ca, server string }

// writeCertificates makes a new authority, and a certificate from it that is good for 127.0.0.1 but not for the
// name localhost, so that tests can show a mismatch being refused.
func writeCertificates(home *scratch) (certificateFiles, error) {
	caKey, caErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	key, keyErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(caErr, keyErr); err != nil {
		return certificateFiles{}, err
	}
	from, until := time.Now().Add(-time.Hour), time.Now().AddDate(0, 2, 0)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "rowtide test authority"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	server := &x509.Certificate{
		Subject: pkix.Name{CommonName: "127.0.0.1"}, NotBefore: from, NotAfter: until,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	caDER, caErr := x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey)
	serverDER, serverErr := x509.CreateCertificate(rand.Reader, server, ca, key.Public(), caKey)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(caErr, serverErr, keyErr); err != nil {
		return certificateFiles{}, err
	}
	return certificateFiles{ca: home.path("ca.pem"), server: home.path("server.pem")}, errors.Join(
		home.write("ca.pem", pemBlock("CERTIFICATE", caDER)),
		home.write("server.pem", pemBlock("CERTIFICATE", serverDER)+pemBlock("PRIVATE KEY", keyDER)))
}

func pemBlock(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
