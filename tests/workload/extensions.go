package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
)

const groupVersion = "greetings.test.skerry.internal/v1"

// serveExtensions adds what the API server calls, an admission webhook and an
// aggregated API, and returns the TLS listener for them.
func serveExtensions(plain net.Listener, mux *http.ServeMux, tlsDir, frontProxyCA string) (net.Listener, error) {
	cert, err := tls.LoadX509KeyPair(tlsDir+"/tls.crt", tlsDir+"/tls.key")
	if err != nil {
		return nil, err
	}
	config := &tls.Config{Certificates: []tls.Certificate{cert}}
	mux.HandleFunc("/admit", admit)

	if frontProxyCA != "" {
		ca, err := os.ReadFile(frontProxyCA)
		if err != nil {
			return nil, err
		}
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(ca) {
			return nil, fmt.Errorf("%s holds no certificate", frontProxyCA)
		}
		mux.HandleFunc("/apis/"+groupVersion, discovery)
		mux.HandleFunc("/apis/"+groupVersion+"/greetings/{name}", greeting)
	}
	return tls.NewListener(plain, config), nil
}

// admit refuses objects labelled refuse=true and labels the rest admitted=true.
func admit(w http.ResponseWriter, r *http.Request) {
	var review struct {
		Request struct {
			UID    string
			Object struct {
				Metadata struct{ Labels map[string]string }
			}
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	response := object{"uid": review.Request.UID}
	if review.Request.Object.Metadata.Labels["refuse"] == "true" {
		response["allowed"] = false
		response["status"] = object{"message": "the workload refuses this object"}
	} else {
		response["allowed"] = true
		response["patchType"] = "JSONPatch"
		response["patch"] = []byte(`[{"op":"add","path":"/metadata/labels","value":{"admitted":"true"}}]`)
	}
	reply(w, object{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

func discovery(w http.ResponseWriter, _ *http.Request) {
	reply(w, object{
		"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": groupVersion,
		"resources": []object{{"name": "greetings", "singularName": "greeting", "kind": "Greeting", "verbs": []string{"get"}}},
	})
}

// greeting reports the user on whose behalf the API server called.
func greeting(w http.ResponseWriter, r *http.Request) {
	reply(w, object{
		"apiVersion": groupVersion, "kind": "Greeting",
		"metadata": object{"name": r.PathValue("name")},
		"user":     r.Header.Get("X-Remote-User"),
	})
}
