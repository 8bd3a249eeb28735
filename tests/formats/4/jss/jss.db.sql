pragma auto_vacuum = 2;
pragma application_id = 1299532371;
pragma user_version = 3;
pragma journal_mode = wal;
begin;
CREATE TABLE "facts" (
   "name" TEXT PRIMARY KEY,
   "value" TEXT NOT NULL
);
insert into facts values ('stream', '48ad536172b14db9');
insert into facts values ('pilot_port', '23167');
insert into facts values ('site:local', '["ea277207ebaee5b7",{"system":"LINUX","architecture":"X86_64","python":"3.11 at /opt/muster/bin/python","builds":{"mpich 5.0":"/opt/muster/bin","openmpi 4.1":"/opt/muster/bin"},"partial":false,"workdir":"","node_cpus":2,"node_memory":24102,"nodes":0,"cpus":0,"longest":0,"free_cpus":null,"waiting_jobs":0,"attributes":{}}]');
CREATE TABLE outbox (number integer primary key autoincrement, reader text not null, items blob not null);
insert into outbox values (7, 'https://host.example.org:9000/fe06da571f12', x'9286a474797065a752756e6e696e67a3757269d93668747470733a2f2f686f73742e6578616d706c652e6f72673a393030302f666530366461353731663132303030303030303030342e30a673657269616c01a474696d65cb41dacd89eddd9183a5736974657391a56c6f63616ca6706c616365739184a473697465a56c6f63616ca4686f7374b0686f73742e6578616d706c652e6f7267a46370757301a572616e6b73008ba474797065a5456e646564a3757269d93668747470733a2f2f686f73742e6578616d706c652e6f72673a393030302f666530366461353731663132303030303030303030342e30a673657269616c01a474696d65cb41dacd89eddda98fa76f7574636f6d65a66661696c6564a4636f6465a9657869745f636f6465a6726561736f6ebe7468652070726f6772616d20657869746564207769746820636f64652031a9657869745f636f646501a773746172746564c3a5736974657391a56c6f63616ca5757361676584a7617474656d707401a977616c6c5f74696d65cb3f60624dd2f1a9fca86370755f74696d65cb3f50624dd2f1a9fcab7065616b5f6d656d6f7279cb4027cccccccccccd');
CREATE TABLE "attempts" (
   "id" INTEGER PRIMARY KEY,
   "uri" TEXT NOT NULL,
   "serial" INTEGER NOT NULL,
   "record" BLOB,
   "outputs" BLOB
);
insert into attempts values (1, 'https://host.example.org:9000/fe06da571f120000000001', 1, null, cast('[{"name":"","sha256":"5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03","size":6,"executable":false,"key":"1/0.0","content":"aGVsbG8K"},{"name":"small","sha256":"96d7fae8adb7286a419a88f78c13d35fb782d63df654b7db56f154765698b754","size":11,"executable":false,"key":"1/0.2","content":"c29tZSBpbnB1dAo=","mode":420,"mtime":1798711223072201497},{"name":"large","sha256":"67d4ff71d43921d5739f387da09746f405e425b07d727e4c69d029461d1f051f","size":3893,"executable":false,"key":"1/0.3","mode":420,"mtime":1798711223074919434}]' as blob));
insert into attempts values (2, 'https://host.example.org:9000/fe06da571f120000000002', 1, null, cast('[{"name":"","sha256":"fe19778cf1ce280658154f2b9c01ffbccd825a23460141dcf3794e7a2c0eb629","size":5,"executable":false,"key":"2/0.1","content":"b29wcwo="}]' as blob));
insert into attempts values (3, 'https://host.example.org:9000/fe06da571f120000000003.0', 1, null, cast('[{"name":"","sha256":"87428fc522803d31065e7bce3cf03fe475096631e5e07bbd7a0fde60c4cf25c7","size":2,"executable":false,"key":"3/0.0","content":"YQo="}]' as blob));
insert into attempts values (4, 'https://host.example.org:9000/fe06da571f120000000003.1', 1, null, cast('[{"name":"","sha256":"0263829989b6fd954f72baaf2fc64bc2e2f01d692d4de72986ea808f6e99813f","size":2,"executable":false,"key":"4/0.0","content":"Ygo="}]' as blob));
insert into attempts values (5, 'https://host.example.org:9000/fe06da571f120000000004.0', 1, null, cast('[]' as blob));
CREATE TABLE "claims" (
   "uri" TEXT PRIMARY KEY,
   "client" TEXT NOT NULL,
   "record" BLOB NOT NULL
);
CREATE TABLE "pilots" (
   "id" TEXT PRIMARY KEY,
   "record" BLOB NOT NULL
);
CREATE TABLE "sites" (
   "name" TEXT PRIMARY KEY,
   "record" BLOB NOT NULL
);
insert into sites values ('local', cast('{"settings":"ea277207ebaee5b7","requests":[1798711222.7109494],"failures":0,"paused_until":0,"problem":"","bad_nodes":{},"links":{}}' as blob));
CREATE TABLE "cursors" (
   "client" TEXT PRIMARY KEY,
   "number" INTEGER NOT NULL
);
insert into cursors values ('https://host.example.org:9000/fe06da571f12', 14);
CREATE TABLE events (id integer primary key autoincrement, uri text not null, time real not null, source text not null, event text not null, details blob not null);
insert into events values (1, '', 1798711222.5737498, 'jss', 'ComponentStatus', cast('{"status":"started","jobs":0}' as blob));
insert into events values (2, 'https://host.example.org:9000/fe06da571f120000000001', 1798711222.7082462, 'agent', 'RegJob', cast('{"id":"1","executable":"/bin/sh"}' as blob));
insert into events values (3, 'https://host.example.org:9000/fe06da571f120000000001', 1798711222.7084405, 'agent', 'Match', cast('{"sites":"local"}' as blob));
insert into events values (4, 'https://host.example.org:9000/fe06da571f120000000001', 1798711222.7102883, 'jss', 'Accepted', cast('{"jss_job_id":1,"attempt":1}' as blob));
insert into events values (5, 'https://host.example.org:9000/fe06da571f120000000002', 1798711222.9696207, 'agent', 'RegJob', cast('{"id":"2","executable":"/bin/sh"}' as blob));
insert into events values (6, 'https://host.example.org:9000/fe06da571f120000000002', 1798711222.9697568, 'agent', 'Match', cast('{"sites":"local"}' as blob));
insert into events values (7, 'https://host.example.org:9000/fe06da571f120000000002', 1798711222.9715416, 'jss', 'Accepted', cast('{"jss_job_id":2,"attempt":1}' as blob));
insert into events values (8, 'https://host.example.org:9000/fe06da571f120000000001', 1798711222.9902887, 'jss', 'Transfer', cast('{"site":"local","pilot":"m58064f5eb","cpus":1}' as blob));
insert into events values (9, 'https://host.example.org:9000/fe06da571f120000000002', 1798711222.9902887, 'jss', 'Transfer', cast('{"site":"local","pilot":"m58064f5eb","cpus":1}' as blob));
insert into events values (10, 'https://host.example.org:9000/fe06da571f120000000002', 1798711223.031753, 'agent', 'Running', cast('{"sites":"local","attempt":1}' as blob));
insert into events values (11, 'https://host.example.org:9000/fe06da571f120000000001', 1798711223.0681374, 'agent', 'Running', cast('{"sites":"local","attempt":1}' as blob));
insert into events values (12, 'https://host.example.org:9000/fe06da571f120000000001', 1798711223.0832787, 'agent', 'Done', cast('{"state":"done","exit_code":0,"reason":null,"wall_time":0.043,"cpu_time":0.004,"peak_memory":11.9}' as blob));
insert into events values (13, 'https://host.example.org:9000/fe06da571f120000000002', 1798711223.1312869, 'agent', 'Done', cast('{"state":"failed","exit_code":3,"reason":"the program exited with code 3","wall_time":0.042,"cpu_time":0.002,"peak_memory":11.8,"code":"exit_code"}' as blob));
insert into events values (14, 'https://host.example.org:9000/fe06da571f120000000003', 1798711223.219312, 'agent', 'RegJob', cast('{"id":"3","type":"parametric","members":2}' as blob));
insert into events values (15, 'https://host.example.org:9000/fe06da571f120000000003.0', 1798711223.219428, 'agent', 'RegJob', cast('{"id":"3.0","parent":"3"}' as blob));
insert into events values (16, 'https://host.example.org:9000/fe06da571f120000000003.1', 1798711223.219428, 'agent', 'RegJob', cast('{"id":"3.1","parent":"3"}' as blob));
insert into events values (17, 'https://host.example.org:9000/fe06da571f120000000003.0', 1798711223.219428, 'agent', 'Match', cast('{"sites":"local"}' as blob));
insert into events values (18, 'https://host.example.org:9000/fe06da571f120000000003.0', 1798711223.2220652, 'jss', 'Accepted', cast('{"jss_job_id":3,"attempt":1}' as blob));
insert into events values (19, 'https://host.example.org:9000/fe06da571f120000000003.1', 1798711223.219428, 'agent', 'Match', cast('{"sites":"local"}' as blob));
insert into events values (20, 'https://host.example.org:9000/fe06da571f120000000003.1', 1798711223.2220652, 'jss', 'Accepted', cast('{"jss_job_id":4,"attempt":1}' as blob));
insert into events values (21, 'https://host.example.org:9000/fe06da571f120000000003.0', 1798711223.2222917, 'jss', 'Transfer', cast('{"site":"local","pilot":"m58064f5eb","cpus":1}' as blob));
insert into events values (22, 'https://host.example.org:9000/fe06da571f120000000003.1', 1798711223.2222917, 'jss', 'Transfer', cast('{"site":"local","pilot":"m58064f5eb","cpus":1}' as blob));
insert into events values (23, 'https://host.example.org:9000/fe06da571f120000000003.0', 1798711223.2330153, 'agent', 'Running', cast('{"sites":"local","attempt":1}' as blob));
insert into events values (24, 'https://host.example.org:9000/fe06da571f120000000003.1', 1798711223.2330153, 'agent', 'Running', cast('{"sites":"local","attempt":1}' as blob));
insert into events values (25, 'https://host.example.org:9000/fe06da571f120000000003.1', 1798711223.2330153, 'agent', 'Done', cast('{"state":"done","exit_code":0,"reason":null,"wall_time":0.005,"cpu_time":0.002,"peak_memory":11.8}' as blob));
insert into events values (26, 'https://host.example.org:9000/fe06da571f120000000003', 1798711223.2332714, 'agent', 'Running', cast('{"reason":null,"code":null}' as blob));
insert into events values (27, 'https://host.example.org:9000/fe06da571f120000000003.0', 1798711223.2348666, 'agent', 'Done', cast('{"state":"done","exit_code":0,"reason":null,"wall_time":0.007,"cpu_time":0.002,"peak_memory":11.9}' as blob));
insert into events values (28, 'https://host.example.org:9000/fe06da571f120000000003', 1798711223.2349746, 'agent', 'Done', cast('{"state":"done","exit_code":0,"reason":null}' as blob));
insert into events values (29, 'https://host.example.org:9000/fe06da571f120000000004', 1798711223.4570189, 'agent', 'RegJob', cast('{"id":"4","type":"dag","members":2}' as blob));
insert into events values (30, 'https://host.example.org:9000/fe06da571f120000000004.0', 1798711223.4571283, 'agent', 'RegJob', cast('{"id":"4.A","parent":"4"}' as blob));
insert into events values (31, 'https://host.example.org:9000/fe06da571f120000000004.0', 1798711223.4571283, 'agent', 'Match', cast('{"sites":"local"}' as blob));
insert into events values (32, 'https://host.example.org:9000/fe06da571f120000000004.0', 1798711223.4588299, 'jss', 'Accepted', cast('{"jss_job_id":5,"attempt":1}' as blob));
insert into events values (33, 'https://host.example.org:9000/fe06da571f120000000004.0', 1798711223.4590049, 'jss', 'Transfer', cast('{"site":"local","pilot":"m58064f5eb","cpus":1}' as blob));
insert into events values (34, 'https://host.example.org:9000/fe06da571f120000000004.0', 1798711223.4650054, 'agent', 'Running', cast('{"sites":"local","attempt":1}' as blob));
insert into events values (35, 'https://host.example.org:9000/fe06da571f120000000004.0', 1798711223.4650054, 'agent', 'Done', cast('{"state":"failed","exit_code":1,"reason":"the program exited with code 1","wall_time":0.002,"cpu_time":0.001,"peak_memory":11.9,"code":"exit_code"}' as blob));
insert into events values (36, 'https://host.example.org:9000/fe06da571f120000000004', 1798711223.4652894, 'agent', 'Done', cast('{"state":"failed","exit_code":1,"reason":"2 of 2 did not succeed; 4.A failed: the program exited with code 1","code":"members_failed"}' as blob));
insert into events values (37, 'https://host.example.org:9000/fe06da571f120000000005', 1798711223.693989, 'agent', 'RegJob', cast('{"id":"5","executable":"/bin/echo"}' as blob));
insert into events values (38, 'https://host.example.org:9000/fe06da571f120000000006', 1798711223.9292855, 'agent', 'RegJob', cast('{"id":"6","executable":"/bin/cat"}' as blob));
insert into events values (39, 'https://host.example.org:9000/fe06da571f120000000006', 1798711223.9292855, 'agent', 'Hold', cast('{"reason":"held by its user","code":"held_by_user","retry_at":null}' as blob));
insert into events values (40, '', 1798711225.8357089, 'jss', 'ComponentStatus', cast('{"status":"stopped","jobs":0}' as blob));
CREATE TABLE copies (id integer primary key, place text not null unique, identity text not null, uri text not null, held integer not null);
insert into copies values (1, '/home/alice/folder/large', '67d4ff71d43921d5739f387da09746f405e425b07d727e4c69d029461d1f051f', 'https://host.example.org:9000/fe06da571f120000000001', 1);
insert into copies values (2, '/home/alice/folder/small', '96d7fae8adb7286a419a88f78c13d35fb782d63df654b7db56f154765698b754', 'https://host.example.org:9000/fe06da571f120000000001', 1);
CREATE TABLE "visits" (
   "id" INTEGER PRIMARY KEY,
   "uri" TEXT NOT NULL,
   "began" REAL NOT NULL,
   "ended" REAL NOT NULL
);
CREATE TABLE runs (dispatch integer, part integer, attempt integer not null, site text not null, pilot text not null, host text not null, cpus integer not null, gpus integer not null, started real not null, ended real not null, counts integer not null, delegated integer not null, claimed real not null, used real, wall_time real, peak_memory real, outcome text, code text, exit_code integer, primary key (dispatch, part)) without rowid;
insert into runs values (1, 0, 1, 'local', 'm58064f5eb', 'host.example.org', 1, 0, 1798711223.0336497, 1798711223.0766065, 1, 0, 0.04295682907104492, 0.004092, 0.043095225000797655, 11.859375, 'done', null, 0);
insert into runs values (2, 0, 1, 'local', 'm58064f5eb', 'host.example.org', 1, 0, 1798711223.0027637, 1798711223.0444944, 1, 0, 0.041730642318725586, 0.0018139999999999999, 0.04207444400162785, 11.7578125, 'failed', 'exit_code', 3);
insert into runs values (3, 0, 1, 'local', 'm58064f5eb', 'host.example.org', 1, 0, 1798711223.2256362, 1798711223.2322576, 1, 0, 0.006621360778808594, 0.001735, 0.0068018109996046405, 11.859375, 'done', null, 0);
insert into runs values (4, 0, 1, 'local', 'm58064f5eb', 'host.example.org', 1, 0, 1798711223.226026, 1798711223.2307644, 1, 0, 0.004738330841064453, 0.001926, 0.004827786000532797, 11.7578125, 'done', null, 0);
insert into runs values (5, 0, 1, 'local', 'm58064f5eb', 'host.example.org', 1, 0, 1798711223.4620063, 1798711223.4636993, 1, 0, 0.0016930103302001953, 0.000781, 0.0021659939993696753, 11.859375, 'failed', 'exit_code', 1);
CREATE TABLE "purged_runs" (
   "site" TEXT,
   "started" REAL,
   "ended" REAL,
   "jobs" INTEGER,
   "allocated" REAL,
   "claimed" REAL,
   "used" REAL,
   "unmeasured" REAL,
   "gpu" REAL
);
CREATE TABLE "past_pilots" (
   "number" INTEGER PRIMARY KEY,
   "id" TEXT NOT NULL,
   "site" TEXT NOT NULL,
   "kind" TEXT NOT NULL,
   "native_id" TEXT,
   "host" TEXT,
   "cpus" INTEGER NOT NULL,
   "gpus" INTEGER NOT NULL,
   "memory" INTEGER,
   "requested" REAL,
   "started" REAL,
   "ended" REAL,
   "delegates" INTEGER NOT NULL
);
insert into past_pilots values (1, 'm58064f5eb', 'local', 'local', '4422', 'host.example.org', 2, 0, 24102, 1798711222.7109494, 1798711222.9901712, 1798711225.853233, 0);
delete from sqlite_sequence;
insert into sqlite_sequence values ('events', 40);
insert into sqlite_sequence values ('outbox', 7);
CREATE INDEX "outbox_reader"
    ON "outbox" ("reader", "number");
CREATE INDEX "attempts_uri"
    ON "attempts" ("uri", "serial");
CREATE INDEX attempts_queued on attempts (id) where record is not null;
CREATE INDEX "events_uri"
    ON "events" ("uri");
CREATE INDEX "copies_uri"
    ON "copies" ("uri");
CREATE INDEX "visits_uri"
    ON "visits" ("uri");
commit;
