#pragma once

#include "CoreMinimal.h"
#include "Engine/DataAsset.h"
#include "SigncastCharacter.generated.h"

class USkeletalMesh;

/** A character's skeleton, skin and morph target names. Baked whenever a property changes, since a packaged game cannot read mesh data. */
UCLASS(BlueprintType)
class SIGNCAST_API USigncastCharacter : public UDataAsset
{
	GENERATED_BODY()

public:
#if WITH_EDITORONLY_DATA
	/** The mesh that Live Link drives. */
	UPROPERTY(EditAnywhere, Category = "Signcast")
	TObjectPtr<USkeletalMesh> Body;

	/** Meshes that follow Body by bone name, such as a MetaHuman's face, torso and legs. */
	UPROPERTY(EditAnywhere, Category = "Signcast")
	TArray<TObjectPtr<USkeletalMesh>> OtherMeshes;

	/** Requests ARKit's 52 curves, which a MetaHuman requires, instead of the meshes' morph targets. */
	UPROPERTY(EditAnywhere, Category = "Signcast")
	bool bArkitFace = false;
#endif

	UPROPERTY(VisibleAnywhere, Category = "Baked")
	TArray<FName> BoneNames;

	UPROPERTY()
	TArray<int32> BoneParents;

	UPROPERTY()
	TArray<FTransform> ReferencePose;

	/** The skeleton, skin and face of the hello, as JSON. */
	UPROPERTY()
	FString Declaration;

#if WITH_EDITOR
	/** Rebuilds the baked data. Run it after a mesh has been reimported. */
	UFUNCTION(CallInEditor, Category = "Signcast")
	void Bake();

	virtual void PostEditChangeProperty(FPropertyChangedEvent& Event) override;
#endif
};
