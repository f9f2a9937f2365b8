package hub

import (
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"skerry/internal/atomicfile"
	"skerry/internal/certs"
)

// Listen serves handler on loopback, to those who can read the kubeconfig that
// it writes. The port, the certificate and the token last as long as the process.
func Listen(kubeconfig string, handler http.Handler) error {
	key, err := certs.GenerateKey()
	if err != nil {
		return err
	}
	cert, err := certs.SelfSigned(certs.Leaf{User: "skerry-hub", Hosts: []string{"127.0.0.1"}}, key)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	token := rand.Text()
	server := &http.Server{
		Handler:           requireToken(token, handler),
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{*cert}},
		ReadHeaderTimeout: 10 * time.Second,
	}
	go func() { _ = server.ServeTLS(listener, "", "") }()

	const name = "hub"
	text, err := clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{name: {Server: "https://" + listener.Addr().String(), CertificateAuthorityData: certs.Encode(cert.Leaf)}},
		AuthInfos:      map[string]*api.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err != nil {
		return err
	}
	return atomicfile.Write(kubeconfig, text, 0o600)
}

// requireToken keeps out the host's other users, and pods on its network.
func requireToken(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) != 1 {
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		r.Header.Del("Authorization")
		next.ServeHTTP(w, r)
	})
}
