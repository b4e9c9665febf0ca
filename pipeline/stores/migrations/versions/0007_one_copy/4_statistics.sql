-- No query searches these arrays, and each ANALYZE would spend many seconds counting their values.
alter table no2.blocks alter no2 set statistics 0, alter sigma set statistics 0,
    alter observed set statistics 0;
alter table no2.best_blocks alter best set statistics 0, alter best_sigma set statistics 0,
    alter is_sigma_estimated set statistics 0;
alter table no2.month_sums alter no2 set statistics 0, alter sigma set statistics 0,
    alter variance set statistics 0, alter observed set statistics 0;
