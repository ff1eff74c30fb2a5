autotune_folder(autotune_search EXCEPT tuning/)
target_link_libraries(autotune_search PUBLIC autotune_model PRIVATE Threads::Threads)

autotune_folder(autotune_tuning FOLDER tuning)
target_link_libraries(autotune_tuning PUBLIC autotune_search)
