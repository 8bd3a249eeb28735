pragma auto_vacuum = 2;
pragma application_id = 1299530309;
pragma user_version = 1;
pragma journal_mode = wal;
begin;
CREATE TABLE activities (account text not null, uri text not null, job text not null, request text,
        standing blob not null, ended integer not null, document blob not null,
        changed real not null default (strftime('%s', 'now')), primary key (account, uri));
insert into activities values ('account', 'uri', '1', 'request', cast('{"state":"Pending","sub_state":null,"reason":"","exit_code":null}' as blob), 0, cast('<JobDefinition/>' as blob), 1798610243.0);
CREATE TABLE facts (name text primary key, value text not null);
insert into facts values ('aged_to', '1798610243.7267');
CREATE TABLE stopped (account text primary key);
CREATE TABLE subscriptions (id text primary key, account text not null, uri text not null,
        sink blob not null, end_to blob, expires real not null);
insert into subscriptions values ('subscription', 'account', '', cast('<sink/>' as blob), null, 10000000000.0);
CREATE TABLE notices (number integer primary key autoincrement, subscription text not null,
        uri text not null, standing blob not null);
delete from sqlite_sequence;
CREATE INDEX by_age on activities (changed);
CREATE INDEX by_request on activities (account, request) where request is not null;
CREATE INDEX underway on activities (account, job, uri) where not ended;
CREATE INDEX by_activity on subscriptions (account, uri);
CREATE INDEX by_subscription on notices (subscription);
commit;
