pragma auto_vacuum = 2;
pragma application_id = 1299530309;
pragma user_version = 1;
pragma journal_mode = wal;
begin;
CREATE TABLE "facts" (
   "name" TEXT PRIMARY KEY,
   "value" TEXT NOT NULL
);
insert into facts values ('aged_to', '1798785514.780572');
CREATE TABLE activities (account text not null, uri text not null, job text not null, request text,
            standing blob not null, ended integer not null, document blob not null,
            changed real not null default (strftime('%s', 'now')), primary key (account, uri));
insert into activities values ('account', 'uri', '1', 'request', cast('{"state":"Pending","sub_state":null,"reason":"","exit_code":null}' as blob), 0, cast('<JobDefinition/>' as blob), 1798785514.0);
CREATE TABLE notices (number integer primary key autoincrement, subscription text not null,
            uri text not null, standing blob not null);
CREATE TABLE "stopped" (
   "account" TEXT PRIMARY KEY
);
CREATE TABLE "subscriptions" (
   "id" TEXT PRIMARY KEY,
   "account" TEXT NOT NULL,
   "uri" TEXT NOT NULL,
   "sink" BLOB NOT NULL,
   "end_to" BLOB,
   "expires" REAL NOT NULL
);
insert into subscriptions values ('subscription', 'account', '', cast('<sink/>' as blob), null, 10000000000.0);
delete from sqlite_sequence;
CREATE INDEX by_request on activities (account, request) where request is not null;
CREATE INDEX underway on activities (account, job, uri) where not ended;
CREATE INDEX "by_age"
    ON "activities" ("changed");
CREATE INDEX "by_subscription"
    ON "notices" ("subscription");
CREATE INDEX "by_activity"
    ON "subscriptions" ("account", "uri");
commit;
