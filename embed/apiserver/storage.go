package apiserver

import (
	"context"
	"path"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/server/egressselector"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	"k8s.io/apiserver/pkg/storage/etcd3"
	etcdfeature "k8s.io/apiserver/pkg/storage/feature"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/utils/clock"

	"skerry/datastore"
	"skerry/embed/apiserver/internal/ondemand"
)

// sharedStore gives upstream's storage for each resource the same connection.
// Left alone, each would dial one of its own.
type sharedStore struct {
	client       *datastore.Client
	compactEvery time.Duration
	compactor    etcd3.Compactor // nil if the user has turned compaction off
	cacheSizes   map[schema.GroupResource]int
	close        func()
}

// shareStore takes compaction out of the options, and starts it here.
func shareStore(client *datastore.Client, options *serveroptions.EtcdOptions) *sharedStore {
	s := &sharedStore{client: client, compactEvery: options.StorageConfig.CompactionInterval}
	s.cacheSizes, _ = serveroptions.ParseWatchCacheSizes(options.WatchCacheSizes) // upstream has accepted them
	options.StorageConfig.CompactionInterval = 0
	own := client.Share()
	etcdfeature.DefaultFeatureSupportChecker.CheckClient(own.Ctx(), client, storage.RequestWatchProgress)
	s.close = func() { own.Close() }
	if s.compactEvery != 0 {
		compactor := etcd3.NewCompactor(own.Client, s.compactEvery, clock.RealClock{}, nil)
		s.compactor, s.close = compactor, func() { compactor.Stop(); own.Close() }
	}
	return s
}

func (s *sharedStore) install(config *app.Config) {
	for _, getter := range []*generic.RESTOptionsGetter{
		&config.KubeAPIs.ControlPlane.Generic.RESTOptionsGetter,
		&config.ApiExtensions.GenericConfig.RESTOptionsGetter,
		&config.ApiExtensions.ExtraConfig.CRDRESTOptionsGetter,
		&config.Aggregator.GenericConfig.RESTOptionsGetter,
	} {
		*getter = sharedOptions{*getter, s}
	}
}

// reaches is false where the user's flags lead to another store, or by another way.
func (s *sharedStore) reaches(to storagebackend.TransportConfig) bool {
	if to.EgressLookup != nil {
		if dial, err := to.EgressLookup(egressselector.Etcd.AsNetworkContext()); dial != nil || err != nil {
			return false
		}
	}
	own := s.client.Access()
	return slices.Equal(to.ServerList, own.Endpoints) && own.TLS == datastore.TLS{CA: to.TrustedCAFile, Cert: to.CertFile, Key: to.KeyFile}
}

type sharedOptions struct {
	generic.RESTOptionsGetter
	*sharedStore
}

func (s sharedOptions) GetRESTOptions(name schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	options, err := s.RESTOptionsGetter.GetRESTOptions(name, example)
	if err != nil {
		return options, err
	}
	if !s.reaches(options.StorageConfig.Transport) {
		config := *options.StorageConfig
		config.CompactionInterval, options.StorageConfig = s.compactEvery, &config
		return options, nil
	}
	uncached := reflect.ValueOf(options.Decorator).Pointer() == reflect.ValueOf(generic.UndecoratedStorage).Pointer()
	options.Decorator = func(config *storagebackend.ConfigForResource, prefix string, key func(runtime.Object) (string, error), newObject, newList func() runtime.Object,
		attributes storage.AttrFunc, triggers storage.IndexerFuncs, indexers *cache.Indexers,
	) (storage.Interface, factory.DestroyFunc, error) {
		r := resource{s.sharedStore, config, cacher.Config{
			Versioner: storage.APIObjectVersioner{}, GroupResource: config.GroupResource, Codec: config.Codec, EventsHistoryWindow: config.EventsHistoryWindow,
			ResourcePrefix: prefix, KeyFunc: key, NewFunc: newObject, NewListFunc: newList, GetAttrsFunc: attributes, IndexerFuncs: triggers, Indexers: indexers,
		}}
		switch {
		case uncached:
			return r.direct()
		case !s.client.IsLocal() || s.cacheSizes[name] > 0:
			return r.cached()
		}
		return r.cachedOnDemand()
	}
	return options, nil
}

// resource opens the storage of one kind of object. Upstream may close it more than once.
type resource struct {
	*sharedStore
	config *storagebackend.ConfigForResource
	cache  cacher.Config
}

func (r resource) direct() (storage.Interface, factory.DestroyFunc, error) {
	c, client := r.config, r.client.Share()
	client.KV = etcd3.NewETCDLatencyTracker(client.KV)
	transformer, decoder := c.Transformer, etcd3.NewDefaultDecoder(c.Codec, r.cache.Versioner)
	if transformer == nil {
		transformer = identity.NewEncryptCheckTransformer()
	}
	deletesCorrupt := feature.DefaultFeatureGate.Enabled(features.AllowUnsafeMalformedObjectDeletion)
	if deletesCorrupt {
		transformer, decoder = etcd3.WithCorruptObjErrorHandlingTransformer(transformer), etcd3.WithCorruptObjErrorHandlingDecoder(decoder)
	}
	store, err := etcd3.New(client, r.compactor, c.Codec, r.cache.NewFunc, r.cache.NewListFunc, c.Prefix, r.cache.ResourcePrefix, c.GroupResource,
		transformer, c.LeaseManagerConfig, decoder, r.cache.Versioner)
	if err != nil {
		client.Close()
		return nil, nil, err
	}
	destroy := sync.OnceFunc(func() { store.Close(); client.Close() })
	if deletesCorrupt {
		return etcd3.NewStoreWithUnsafeCorruptObjectDeletion(store, c.GroupResource), destroy, nil
	}
	return store, destroy, nil
}

func (r resource) cached() (storage.Interface, factory.DestroyFunc, error) {
	direct, closeDirect, err := r.direct()
	if err != nil {
		return nil, nil, err
	}
	if r.cache.Storage = direct; r.client.IsLocal() {
		r.cache.Storage = promptProgress{direct}
	}
	watchCache, err := cacher.NewCacherFromConfig(r.cache)
	if err != nil {
		closeDirect()
		return nil, nil, err
	}
	both := cacher.NewCacheDelegator(watchCache, direct)
	return both, sync.OnceFunc(func() { both.Stop(); watchCache.Stop(); closeDirect() }), nil
}

func (r resource) cachedOnDemand() (storage.Interface, factory.DestroyFunc, error) {
	direct, closeDirect, err := r.direct()
	if err != nil {
		return nil, nil, err
	}
	s := &ondemand.Storage{Interface: direct, OpenCache: r.cached, Prefix: r.cache.ResourcePrefix, Usage: func(key string) (int64, int64) {
		return r.client.Usage(path.Join("/", r.config.Prefix, key) + "/")
	}}
	return s, sync.OnceFunc(func() { s.Close(); closeDirect() }), nil
}

// promptProgress spares a consistent list the 100 ms that its cache may wait
// before it asks whether it is up to date.
type promptProgress struct{ storage.Interface }

func (p promptProgress) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	version, err := p.Interface.GetCurrentResourceVersion(ctx)
	if err == nil {
		err = p.RequestWatchProgress(ctx)
	}
	return version, err
}
