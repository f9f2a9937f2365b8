package datastore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/go-sql-driver/mysql"
	"github.com/k3s-io/kine/pkg/drivers"
	kinemysql "github.com/k3s-io/kine/pkg/drivers/mysql"
	"github.com/k3s-io/kine/pkg/server"

	"skerry/internal/log"
)

// openMySQL is kine's driver, with keys that are compared byte by byte. In
// kine's table, the Role "Admin" is the Role "admin", and "ädmin" is an error.
func openMySQL(ctx context.Context, wg *sync.WaitGroup, config *drivers.Config) (bool, server.Backend, error) {
	_ = mysql.SetLogger(driverLog{}) // it refuses only nil
	shared, backend, err := kinemysql.New(ctx, wg, config)
	if err != nil {
		return false, nil, err
	}
	return shared, backend, makeKeysBinary(ctx, config)
}

func makeKeysBinary(ctx context.Context, config *drivers.Config) error {
	source, err := mysql.ParseDSN(config.DataSourceName)
	if err != nil {
		return err
	}
	secure, err := config.BackendTLSConfig.ClientConfig()
	if err != nil {
		return err
	}
	source.DBName, source.TLS = cmp.Or(source.DBName, "kubernetes"), cmp.Or(secure, source.TLS)
	connector, err := mysql.NewConnector(source)
	if err != nil {
		return err
	}
	db := sql.OpenDB(connector)
	var binary bool
	err = db.QueryRowContext(ctx, `SELECT data_type = 'varbinary' FROM information_schema.columns
		WHERE table_schema = DATABASE() AND table_name = 'kine' AND column_name = 'name'`).Scan(&binary)
	if err == nil && !binary {
		_, err = db.ExecContext(ctx, "ALTER TABLE kine MODIFY name VARBINARY(630)")
	}
	return errors.Join(err, db.Close())
}

// driverLog keeps a line for each lost connection out of the log.
type driverLog struct{}

func (driverLog) Print(v ...any) { log.Debugf("mysql: %s", fmt.Sprint(v...)) }
