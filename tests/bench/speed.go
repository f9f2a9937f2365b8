package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/tests/harness"
)

const (
	apiClients  = 16
	objectBytes = 1 << 10
	listLength  = 500
)

func (t *trial) timeWork(ctx context.Context, s subject) error {
	return withServer(ctx, s, func(srv *server) error {
		if err := sleep(ctx, t.warmUp); err != nil {
			return err
		}
		clients, err := srv.newClients(ctx)
		if err != nil {
			return err
		}
		// Writes come last, because the faster subject is left with more objects.
		return errors.Join(t.timePods(ctx, srv), t.timeLists(ctx, clients), t.timeWrites(ctx, clients))
	})
}

func (t *trial) timePods(ctx context.Context, srv *server) error {
	for range t.rounds {
		began := time.Now()
		err := srv.runPods(ctx, manyPods)
		if err == nil {
			t.record(podsTime, time.Since(began).Seconds())
		}
		if err := errors.Join(err, srv.deletePods(ctx)); err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) timeLists(ctx context.Context, clients []kubernetes.Interface) error {
	const namespace = metav1.NamespacePublic
	if _, err := load(clients, upTo(listLength), createObject(ctx, namespace, "listed")); err != nil {
		return err
	}
	for range t.rounds {
		lists, err := load(clients, oneRound(), func(c kubernetes.Interface, _ int) error { return listObjects(ctx, c, namespace, listLength) })
		if err != nil {
			return err
		}
		t.record(listTail, lists.p99Milliseconds)
	}
	return nil
}

func (t *trial) timeWrites(ctx context.Context, clients []kubernetes.Interface) error {
	for round := range t.rounds {
		writes, err := load(clients, oneRound(), createObject(ctx, metav1.NamespaceDefault, fmt.Sprint("written-", round)))
		if err != nil {
			return err
		}
		t.record(writeRate, writes.perSecond)
	}
	return nil
}

// newClients returns clients that have each made their connection.
func (s *server) newClients(ctx context.Context) (clients []kubernetes.Interface, err error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	for range apiClients {
		client, err := s.connect(ctx, s.kubeconfig)
		if err != nil {
			return nil, err
		}
		clients = append(clients, client)
	}
	return clients, nil
}

func createObject(ctx context.Context, namespace, prefix string) func(kubernetes.Interface, int) error {
	return func(c kubernetes.Interface, serial int) error {
		ctx, cancel := context.WithTimeout(ctx, harness.Patience)
		defer cancel()
		_, err := c.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(prefix, "-", serial)},
			Data:       map[string]string{"text": randomText(objectBytes)},
		}, metav1.CreateOptions{})
		return err
	}
}

// listObjects does not decode the answer, so as to leave the cores to the server.
func listObjects(ctx context.Context, c kubernetes.Interface, namespace string, expected int) error {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	body, err := c.CoreV1().RESTClient().Get().Namespace(namespace).Resource("configmaps").Stream(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	size, err := io.Copy(io.Discard, body)
	if err == nil && size < int64(expected)*objectBytes {
		err = fmt.Errorf("a list of %d objects has only %d bytes", expected, size)
	}
	return err
}

// randomText gains little from compression.
func randomText(length int) string {
	random := make([]byte, length)
	_, _ = rand.Read(random) // never fails
	return base64.RawURLEncoding.EncodeToString(random)[:length]
}
